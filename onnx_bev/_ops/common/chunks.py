"""A Loop over chunks of centres, each against its items' points, so that memory stays bounded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_bev._tracing import Stacked, Term, Trace

_PAIRS = 2**20
"""Centre-point pairs alive at once."""


def over_chunks(
    g: Trace,
    inputs: Sequence[Term],
    columns: int,
    dtypes: Sequence[Any],
    choose: Callable[[Term, Term, Term], Sequence[Term]],
) -> list[Term]:
    """Results `[M, columns]` of these `dtypes`, for StackBallQuery's four inputs.

    `choose(distances, first, end)` makes a chunk's rows. It gets the squared distances
    `[centres, points]`, with at least `columns` points, and each centre's int32 range of them.
    """
    xyz, centers, point_counts, center_counts = inputs
    count = centers.size()
    fitting = g.vector(_PAIRS) // (xyz.size(1) + columns)
    chunk = g.Max(g.Min(fitting, count), [1])
    steps = count // chunk + 1

    # The centres are padded to whole chunks, in an extra item that has no points. The points are
    # padded with some that never count, so that TopK always has enough to choose from.
    extra_centers = steps * chunk - count
    centers = g.Concat(centers, g.full([extra_centers, 3], 0.0), axis=0)
    xyz = g.Concat(xyz, g.full([3, columns], np.nan), axis=1)
    point_counts = g.vector(point_counts, 0)
    item_of_center = g.segments(g.vector(center_counts, extra_centers), steps * chunk)
    item_ends = g.CumSum(point_counts, 0)
    firsts = (item_ends - point_counts).take(item_of_center)
    ends = item_ends.take(item_of_center)

    def body(step: Term) -> Sequence[Term]:
        start = step * chunk
        center, first, end = (part.cut(start, start + chunk) for part in (centers, firsts, ends))
        low = first.cut(0, 1)
        near = xyz.cut(low, end.cut(-1) + columns, axis=1)
        dx, dy, dz = (near.take([axis]) - center.take([axis], axis=1) for axis in range(3))
        first, end = ((bound - low).to(np.int32).new_axis(1) for bound in (first, end))
        return choose((dx * dx + dy * dy) + dz * dz, first, end)

    stacks = g.loop(steps, body, stacked=[Stacked(dtype, 2) for dtype in dtypes])
    return [rows.reshape(-1, columns).cut(0, count) for rows in stacks]


def empty_row(g: Trace, columns: int) -> Term:
    """int32 `[-1, 0, 0, ...]`."""
    return -g.Range(0, columns, 1).equals(0).to(np.int32)
