"""Voxelisation through a hash table whose size follows the points.

Whether a point is on the grid, opens a voxel or finds it full is unpredictable, so each pass writes
regardless and advances by a comparison's result.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._compute.simd import highest_bit, prefetch
from onnx_bev._spec import Array

_MIX_X, _MIX_Y, _MIX_Z = np.uint32(0xD1B54A33), np.uint32(0xABC98389), np.uint32(0x8CB92BA7)
_CHUNK = 256
_AHEAD = 16


@kernel
def _assign(
    points: Array, size: Array, bounds: Array, max_points: int, max_voxels: int, cells: Array, moves: Array
) -> tuple[int, int]:
    """Fill `cells` with each voxel's z, y, x and points, from row 1, and `moves` with each kept point's
    (row, place). Return the numbers of voxels and of kept points."""
    bits = min(highest_bit(min(len(points), max_voxels) | 1) + 3, 32)
    table, last_slot = np.zeros(1 << bits, np.uint32), np.uint32((1 << bits) - 1)  # rows of `cells`
    size_x, size_y, size_z, low_x, low_y, low_z = size[0], size[1], size[2], bounds[0], bounds[1], bounds[2]
    grid_x = np.rint((bounds[3] - low_x) / size_x)
    grid_y = np.rint((bounds[4] - low_y) / size_y)
    grid_z = np.rint((bounds[5] - low_z) / size_z)
    staged, chunk = np.empty((3, _CHUNK), np.float32), np.empty((4, _CHUNK), np.uint32)
    on_grid, rows = np.empty(_CHUNK, np.bool_), np.empty(_CHUNK, np.uint32)
    found = kept = 0
    for start in range(0, len(points), _CHUNK):
        count = min(_CHUNK, len(points) - start)
        for i in range(count):
            point = np.uint64(start + i)
            staged[0, i], staged[1, i], staged[2, i] = points[point, 0], points[point, 1], points[point, 2]
        for i in range(count):  # vectorised
            fx, fy = (staged[0, i] - low_x) / size_x, (staged[1, i] - low_y) / size_y
            fz = (staged[2, i] - low_z) / size_z
            inside = (fx >= 0) & (fx < grid_x) & (fy >= 0) & (fy < grid_y) & (fz >= 0) & (fz < grid_z)
            x = np.uint32(np.int32(fx if inside else np.float32(0)))
            y = np.uint32(np.int32(fy if inside else np.float32(0)))
            z = np.uint32(np.int32(fz if inside else np.float32(0)))
            chunk[0, i], chunk[1, i], chunk[2, i], on_grid[i] = z, y, x, inside
            chunk[3, i] = np.uint32(x * _MIX_X + y * _MIX_Y + z * _MIX_Z) >> np.uint32(32 - bits)
        inner = 0
        for i in range(count):
            prefetch(table, chunk[3, i])
            rows[np.uint64(inner)] = i
            inner += on_grid[i]
        for j in range(inner):
            at = rows[j]
            z, y, x, slot = chunk[0, at], chunk[1, at], chunk[2, at], chunk[3, at]
            spare = np.uint64(found + 1)  # an empty slot leads here, where the comparison below succeeds
            cells[spare, 0], cells[spare, 1], cells[spare, 2], cells[spare, 3] = z, y, x, 0
            while True:
                entry = np.uint64(table[slot])
                row = entry + spare * np.uint64(entry == 0)
                if not (cells[row, 0] ^ z) | (cells[row, 1] ^ y) | (cells[row, 2] ^ x):
                    break
                slot = np.uint32(slot + np.uint32(1)) & last_slot
            if row > np.uint64(max_voxels):
                continue
            table[slot], held = row, np.int64(cells[row, 3])
            found += int(entry == 0)
            cells[row, 3] = held + (held < max_points)
            moves[np.uint64(kept), 0], moves[np.uint64(kept), 1] = start + at, (np.int64(row) - 1) * max_points + held
            kept += int(held < max_points)
    return found, kept


@kernel
def _fill(
    points: Array, cells: Array, moves: Array, written: Array, voxels: Array, coors: Array, counts: Array, used: Array
) -> None:
    """Replace the last result. `used` holds its numbers of voxels and points, and `written` the points' places."""
    columns, flat = points.shape[1], voxels.reshape(-1)
    for i in range(used[1]):
        prefetch(flat, np.int64(written[min(i + _AHEAD, used[1] - 1)]) * columns)
        for column in range(columns):
            flat[np.uint64(written[i] * columns + column)] = 0
    for i in range(len(moves)):
        prefetch(flat, moves[min(i + _AHEAD, len(moves) - 1), 1] * columns)
        point, place = np.uint64(moves[i, 0]), moves[i, 1]
        written[i] = place
        for column in range(columns):
            flat[np.uint64(place * columns + column)] = points[point, column]
    for voxel in range(len(cells)):
        coors[voxel, 0], coors[voxel, 1], coors[voxel, 2] = cells[voxel, 0], cells[voxel, 1], cells[voxel, 2]
        counts[voxel] = cells[voxel, 3]
    for voxel in range(len(cells), used[0]):
        coors[voxel, 0] = coors[voxel, 1] = coors[voxel, 2] = counts[voxel] = 0
    used[0], used[1] = len(cells), len(moves)


def run(
    ctx: Context,
    points: Array,
    voxel_size: Array,
    coors_range: Array,
    *,
    max_points: int,
    max_voxels: int,
    deterministic: int,
) -> tuple[Array, ...]:
    cells, moves = np.empty((min(len(points), max_voxels) + 2, 4), np.uint32), np.empty((len(points), 2), np.int64)
    found, kept = _assign(points, voxel_size, coors_range, max_points, max_voxels, cells, moves)
    # A new column count brings a new `voxels`, all zeros, so clearing the old places stays harmless.
    outputs = (
        ctx.buffer("voxels", (max_voxels, max_points, points.shape[1])),
        ctx.buffer("coors", (max_voxels, 3), np.int32),
        ctx.buffer("counts", (max_voxels,), np.int32),
    )
    written, used = ctx.buffer("written", (max_voxels * max_points,), np.uint32), ctx.buffer("used", (2,), np.int64)
    _fill(points, cells[1 : found + 1], moves[:kept], written, *outputs, used)
    return (*outputs, np.array([found], np.int32))
