"""A Loop over chunks of centres, each against the points of its items, so that memory stays bounded."""

from __future__ import annotations

import numpy as np

from onnx_bev._tracing import Term, Trace

_PAIRS = 2**20
"""Centre-point pairs alive at once."""


def build(
    g: Trace, xyz: Term, centers: Term, point_counts: Term, center_counts: Term, *, max_radius: float, sample_num: int
) -> list[Term]:
    with np.errstate(over="ignore"):
        limit = np.float32(max_radius) * np.float32(max_radius)
    count, points = centers.size(), xyz.size(1)
    chunk = g.Max(g.Min(g.Div([_PAIRS], points + sample_num), count), [1])
    steps = count / chunk + 1
    # Padding: centres in an item without points, up to whole chunks, and points that never hit.
    centers = g.Concat(centers, g.full([steps * chunk - count, 3], 0.0), axis=0)
    xyz = g.Concat(xyz, g.full([3, sample_num], np.nan), axis=1)
    point_counts = g.vector(point_counts, 0)
    items = g.segments(g.vector(center_counts, steps * chunk - count), steps * chunk)
    ends = g.CumSum(point_counts, 0)
    firsts, ends = (ends - point_counts).take(items), ends.take(items)

    def body(step: Term) -> list[Term]:
        center, first, end = (part.cut(step * chunk, (step + 1) * chunk) for part in (centers, firsts, ends))
        low, high = first.cut(0, 1), end.cut(-1) + sample_num
        near = xyz.cut(low, high, axis=1)
        dx, dy, dz = (near.take([axis]) - center.take([axis], axis=1) for axis in range(3))
        first, end = (first - low).to(np.int32).new_axis(1), (end - low).to(np.int32).new_axis(1)
        position, none = g.arange(high - low).to(np.int32), (high - low).to(np.int32)
        hit = ((dx * dx + dy * dy) + dz * dz < limit) & (position >= first)
        found = g.TopK(g.Where(hit, position, none), [sample_num], largest=0, outputs=2)[0]
        real, local = found < end, found - first
        filler = g.Where(
            real.cut(0, 1, axis=1), local.cut(0, 1, axis=1), -g.arange(g.vector(sample_num)).equals(0).to(np.int32)
        )
        return [g.Where(real, local, filler)]

    (rows,) = g.loop(steps, body, stacked=[(np.int32, 2)])
    return [rows.reshape(-1, sample_num).cut(0, count)]
