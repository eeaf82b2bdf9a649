"""A Loop over chunks of centres, each against its items' points, so that memory stays bounded."""

from __future__ import annotations

import numpy as np

from onnx_bev._tracing import Stacked, Term, Trace

_PAIRS = 2**20
"""Centre-point pairs alive at once."""


def _first_hits(g: Trace, hit: Term, first: Term, end: Term, sample_num: int) -> Term:
    """The rows of the result, from `hit` `[centres, points]` and each centre's range of points."""
    points = hit.size(1)
    position = g.arange(points).to(np.int32)
    # A miss sorts after every point. So does a hit in a later item, as far as `end` is concerned.
    keys = g.Where(hit & (position >= first), position, points.to(np.int32))
    found, _ = g.TopK(keys, [sample_num], largest=0, outputs=2)
    real, local = found < end, found - first
    empty_row = -g.Range(0, sample_num, 1).equals(0).to(np.int32)  # [-1, 0, 0, ...]
    filler = g.Where(real.cut(0, 1, axis=1), local.cut(0, 1, axis=1), empty_row)
    return g.Where(real, local, filler)


def build(
    g: Trace,
    xyz: Term,
    centers: Term,
    point_counts: Term,
    center_counts: Term,
    *,
    max_radius: float,
    sample_num: int,
) -> list[Term]:
    with np.errstate(over="ignore"):
        limit = np.float32(max_radius) * np.float32(max_radius)
    count = centers.size()
    fitting = g.Div([_PAIRS], xyz.size(1) + sample_num)
    chunk = g.Max(g.Min(fitting, count), [1])
    steps = count / chunk + 1

    # The centres are padded to whole chunks, in an extra item that has no points. The points are
    # padded with some that never hit, so that TopK always has enough to choose from.
    extra_centers = steps * chunk - count
    centers = g.Concat(centers, g.full([extra_centers, 3], 0.0), axis=0)
    xyz = g.Concat(xyz, g.full([3, sample_num], np.nan), axis=1)
    point_counts = g.vector(point_counts, 0)
    item_of_center = g.segments(g.vector(center_counts, extra_centers), steps * chunk)
    item_ends = g.CumSum(point_counts, 0)
    firsts = (item_ends - point_counts).take(item_of_center)
    ends = item_ends.take(item_of_center)

    def body(step: Term) -> list[Term]:
        start = step * chunk
        center, first, end = (part.cut(start, start + chunk) for part in (centers, firsts, ends))
        low = first.cut(0, 1)
        near = xyz.cut(low, end.cut(-1) + sample_num, axis=1)
        dx, dy, dz = (near.take([axis]) - center.take([axis], axis=1) for axis in range(3))
        hit = (dx * dx + dy * dy) + dz * dz < limit
        first, end = ((bound - low).to(np.int32).new_axis(1) for bound in (first, end))
        return [_first_hits(g, hit, first, end, sample_num)]

    (rows,) = g.loop(steps, body, stacked=[Stacked(np.int32, 2)])
    return [rows.reshape(-1, sample_num).cut(0, count)]
