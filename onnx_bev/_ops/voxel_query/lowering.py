"""A Loop over chunks of centres, with a million cells at once. Time is centres x window.

A step gathers every cell of each window, and TopK takes the first hits.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_bev._ops.common.rows import Rows, filled_up, first_true, in_chunks, with_spare_row
from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Term, Trace


def _window_rows(
    g: Trace, table: Term, coords: Term, max_range: Sequence[int], widths: Sequence[Term]
) -> Term:
    """The table's entries `[centres, window]`, with -1 for a cell that is out of range.

    A window that would stick out is pushed back onto the grid, so every cell of it can be read.
    """
    flat = coords.take(0, axis=1).new_axis(1, 2, 3)
    in_range = g.term(True)
    for axis, (reach, width) in enumerate(zip(max_range, widths, strict=True), start=1):
        size, middle = table.size(axis), coords.take([axis], axis=1)
        start = g.Max(g.Min(middle - reach, size - width), [0])
        other_axes = [other for other in (1, 2, 3) if other != axis]
        cells = start + g.arange(width)
        flat = flat * size + cells.new_axis(*other_axes)
        in_range = in_range & (g.Abs(cells - middle) <= reach).new_axis(*other_axes)
    entries = g.Where(in_range, table.reshape(-1).take(flat), np.int32(-1))
    return entries.reshape(coords.size(), widths[0] * widths[1] * widths[2])


def _first_hits(g: Trace, rows: Term, hit: Term, sample_num: int) -> Term:
    """The result's rows. `rows` and `hit` have at least `sample_num` columns."""
    places, is_hit = first_true(g, hit, [sample_num])
    return filled_up(g, g.GatherElements(rows, places, axis=1), is_hit, sample_num)


def check(checks: RunChecks) -> None:
    frames = checks.inputs["center_coords"].cut(0, 1, axis=1).to(np.int64)
    is_outside = (frames < 0) | (frames >= checks.sizes["B"])
    checks.refuse(is_outside, "input 'center_coords' must name frames of 'point_indices'")
    checks.indexes("point_indices", checks.sizes["N"], "rows of 'xyz'", least=None)


def build(
    g: Trace,
    xyz: Term,
    centers: Term,
    coords: Term,
    table: Term,
    *,
    max_range: Sequence[int],
    max_radius: float,
    sample_num: int,
) -> list[Term]:
    limit = np.float32(max_radius) * np.float32(max_radius)
    has_frames = g.Min(table.size(), [1])  # without any, not even the spare centre has a window
    widths = [
        g.Min(table.size(axis), [2 * reach + 1]) * has_frames
        for axis, reach in enumerate(max_range, start=1)
    ]
    count = centers.size()
    centers = with_spare_row(g, centers, 0.0, 3)
    coords = with_spare_row(g, coords.to(np.int64), 0, 4)
    xyz = with_spare_row(g, xyz, 0.0, 3)  # for the row -1
    planes = [xyz.take(axis, axis=1) for axis in range(3)]

    def compute(chunk: Term) -> list[Term]:
        rows = _window_rows(g, table, coords.take(chunk), max_range, widths)
        padding = g.full([chunk.size(), sample_num], np.int32(-1))
        rows = g.Concat(g.Max(rows, np.int32(-1)), padding, axis=1)
        center = centers.take(chunk)
        dx, dy, dz = (planes[axis].take(rows) - center.take([axis], axis=1) for axis in range(3))
        hit = (rows >= np.int32(0)) & ((dx * dx + dy * dy) + dz * dz <= limit)
        return [_first_hits(g, rows, hit, sample_num)]

    cells = widths[0] * widths[1] * widths[2] + sample_num
    return in_chunks(g, count, cells, compute, [Rows(np.int32, [sample_num])])
