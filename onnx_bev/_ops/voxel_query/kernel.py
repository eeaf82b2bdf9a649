"""Voxel query, one plane of a centre's window at a time.

Which cells are occupied, and which voxels are in the ball, are both unpredictable. So each step
writes every candidate to a list, and advances only past those that count.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import highest_bit, not_negative
from onnx_bev._opdef import Array

_LANES = 16
"""Cells of a line that are tested at once."""


@helper
def _window(middle: Any, reach: int, size: int) -> tuple[Any, Any]:
    """The cells within reach along one axis, as start and stop. It is empty if start >= stop."""
    return max(np.int64(middle) - reach, 0), min(np.int64(middle) + reach + 1, size)


@helper
def _list_occupied(cells: Array, start: int, stop: int, rows: Array, count: int) -> int:
    """Add the rows in `cells[start:stop]` to the `count` in the list. Returns its new length."""
    for block in range(start, stop, _LANES):
        width = min(stop - block, _LANES)
        if block + _LANES <= len(cells):  # most lines are empty, and one vector tells
            occupied = not_negative(cells, block, _LANES) & ((1 << width) - 1)
            width = highest_bit(occupied) + 1 if occupied else 0
        for cell in range(np.uint64(block), np.uint64(block + width)):
            rows[np.uint64(count)] = cells[cell]
            count += cells[cell] >= 0
    return count


@helper
def _keep_near(rows: Array, count: int, xyz: Array, center: Any, limit: Any) -> int:
    """Move those of the first `count` rows that are in the ball to the front, and count them."""
    x, y, z = center
    kept = 0
    for place in range(np.uint64(count)):
        row = np.uint32(rows[place])
        dx, dy, dz = xyz[row, 0] - x, xyz[row, 1] - y, xyz[row, 2] - z
        rows[np.uint64(kept)] = row
        kept += (dx * dx + dy * dy) + dz * dz <= limit
    return kept


@helper
def _pad_row(idx: Array, ball: int, taken: int) -> None:
    filler = idx[ball, 0] if taken else 0
    for column in range(np.uint64(taken), np.uint64(idx.shape[1])):
        idx[ball, column] = filler
    if not taken:
        idx[ball, 0] = -1


@kernel
def _query(
    xyz: Array,
    centers: Array,
    coords: Array,
    table: Array,
    reach: tuple[int, int, int],
    limit: np.float32,
    idx: Array,
    start: int,
    stop: int,
) -> None:
    """Fill rows [start, stop) of `idx`."""
    _, depth, height, width = table.shape
    cells, samples = table.reshape(-1), idx.shape[1]
    largest_plane = min(2 * reach[1] + 1, height) * min(2 * reach[2] + 1, width)
    rows = np.empty(largest_plane, np.int32)
    for ball in range(start, stop):
        center = centers[ball, 0], centers[ball, 1], centers[ball, 2]
        z_start, z_stop = _window(coords[ball, 1], reach[0], depth)
        y_start, y_stop = _window(coords[ball, 2], reach[1], height)
        x_start, x_stop = _window(coords[ball, 3], reach[2], width)
        taken = 0
        for z in range(z_start, z_stop):
            count = 0
            for y in range(y_start, y_stop):
                line = ((coords[ball, 0] * depth + z) * height + y) * width
                count = _list_occupied(cells, line + x_start, line + x_stop, rows, count)
            hits = min(_keep_near(rows, count, xyz, center, limit), samples - taken)
            for hit in range(hits):
                idx[ball, taken + hit] = rows[hit]
            taken += hits
            if taken == samples:
                break
        _pad_row(idx, ball, taken)


def run(
    ctx: Context,
    xyz: Array,
    centers: Array,
    coords: Array,
    table: Array,
    *,
    max_range: Sequence[int],
    max_radius: float,
    sample_num: int,
) -> tuple[Array]:
    if not table.size:  # its other axes may be of any length, and must not be walked
        table = table.reshape(0, 0, 0, 0)
    balls = len(centers)
    idx = ctx.buffer("idx", (balls, sample_num), np.int32)
    limit = np.float32(max_radius) * np.float32(max_radius)
    lines = (2 * max_range[0] + 1) * (2 * max_range[1] + 1)
    args = (xyz, centers, coords, table, tuple(max_range), limit, idx)
    ctx.split(balls, balls * (5 * lines + sample_num), _query, *args, per_thread=4)
    return (idx,)
