"""A Loop over chunks of centres, each against the points of its frames."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnx_bev._ops.common.rows import Rows, in_chunks, with_spare_row
from onnx_bev._tracing import Term, Trace


class Chunk(NamedTuple):
    rows: Term
    """Its centres' rows. A spare centre, which has no candidates, has the row M."""
    centers: Term
    low: Term
    """The column of `xyz` at which `points` starts."""
    points: Term
    """`[3, n]`. The last are padding, which is no centre's candidate."""
    frame_starts: Term
    """`[centres, 1]`, each centre's first column of `points`."""
    is_candidate: Term
    """`[centres, n]`."""


def _is_inside(g: Trace, offsets: Sequence[Term], max_distance: float, ball: int) -> Term:
    dx, dy, dz = offsets
    radius = np.float32(max_distance)
    if ball:
        return (dx * dx + dy * dy) + dz * dz <= radius * radius
    return (g.Abs(dx) <= radius) & (g.Abs(dy) <= radius) & (g.Abs(dz) <= radius)


def over_neighbourhoods(
    g: Trace,
    inputs: Sequence[Term],
    compute: Callable[[Chunk], Sequence[Term]],
    results: Sequence[Rows],
    *,
    max_distance: float,
    ball: int,
    padding: int,
    elements_per_center: Term,
) -> list[Term]:
    """Join what `compute` makes of each chunk, for StackBallQuery's four inputs.

    `padding` is the least number of points that it gets, and `elements_per_center` how large its
    own tensors may become for each centre.
    """
    xyz, centers, point_counts, center_counts = inputs
    count, elements = centers.size(), xyz.size(1) + padding + elements_per_center
    xyz = g.Concat(xyz, g.full([3, padding], 0.0), axis=1)

    # The spare centre is in one more frame, which has no points.
    centers = with_spare_row(g, centers, 0.0, 3)
    frames = g.segments(g.vector(center_counts, 1), count + 1)
    point_counts = g.vector(point_counts, 0)
    ends = g.CumSum(point_counts, 0).take(frames)
    starts = ends - point_counts.take(frames)

    def compute_rows(rows: Term) -> Sequence[Term]:
        center, start, end = centers.take(rows), starts.take(rows), ends.take(rows)
        low = start.cut(0, 1)
        points = xyz.cut(low, end.cut(-1) + padding, axis=1)
        start, end = (start - low).new_axis(1), (end - low).new_axis(1)
        column = g.arange(points.size(1))
        in_frame = (column >= start) & (column < end)
        offsets = [points.take([axis]) - center.take([axis], axis=1) for axis in range(3)]
        is_candidate = _is_inside(g, offsets, max_distance, ball) & in_frame
        return compute(Chunk(rows, center, low, points, start, is_candidate))

    return in_chunks(g, count, elements, compute_rows, results)
