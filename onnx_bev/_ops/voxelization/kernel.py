"""Voxelisation through a hash table whose size follows the points.

A first pass finds each point's voxel and its place there, and a second one copies the points.
Whether a point is on the grid, opens a voxel or finds it full is unpredictable, and a mispredicted
branch costs more than a write. So these steps write regardless, and advance a counter by the result
of a comparison.
"""

from __future__ import annotations

import secrets
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import highest_bit, prefetch
from onnx_bev._opdef import Array

_CHUNK = 256
"""Points whose cells are computed at once, in a loop that vectorises."""
_AHEAD = 16
"""How many points ahead a place in `voxels` is prefetched."""

_MULTIPLIER = np.uint32(0x9E3779B1)
_SALT = secrets.randbits(32)
"""Under a fixed hash, some sets of cells collide and take quadratic time. Results ignore it."""

_Z, _Y, _X = 0, 1, 2
_HELD = 3  # in a row of `cells`: the points in that voxel
_SLOT = 3  # in a chunk: where the search of the hash table starts
_POINT, _PLACE = 0, 1  # the columns of `moves`: a row of `points`, and its row among all voxels'
_VOXELS, _POINTS = 0, 1  # the counts in `used`


@helper
def _mix(state: Any, coordinate: Any) -> np.uint32:
    """A product's top bits are well mixed. The shift brings them down for the next round."""
    return np.uint32(np.uint32(state ^ (state >> np.uint32(15)) ^ coordinate) * _MULTIPLIER)


@helper
def _stage(points: Array, first: int, count: int, planar: Array) -> None:
    for i in range(count):
        point = np.uint64(first + i)
        for axis in range(3):
            planar[axis, i] = points[point, axis]


@helper
def _locate(
    planar: Array,
    count: int,
    size: Array,
    bounds: Array,
    salt: Any,
    shift: Any,
    chunk: Array,
    on_grid: Array,
) -> None:
    """Fill `chunk` with each point's cell and slot, and `on_grid` with whether it has a cell."""
    size_x, size_y, size_z = size[0], size[1], size[2]
    low_x, low_y, low_z = bounds[0], bounds[1], bounds[2]
    grid_x = np.rint((bounds[3] - low_x) / size_x)
    grid_y = np.rint((bounds[4] - low_y) / size_y)
    grid_z = np.rint((bounds[5] - low_z) / size_z)
    for i in range(count):
        fx = (planar[0, i] - low_x) / size_x
        fy = (planar[1, i] - low_y) / size_y
        fz = (planar[2, i] - low_z) / size_z
        inside = (fx >= 0) & (fx < grid_x) & (fy >= 0) & (fy < grid_y) & (fz >= 0) & (fz < grid_z)
        # Casting a float that does not fit is undefined, so points off the grid get cell 0.
        x = np.uint32(np.int32(fx if inside else np.float32(0)))
        y = np.uint32(np.int32(fy if inside else np.float32(0)))
        z = np.uint32(np.int32(fz if inside else np.float32(0)))
        chunk[_Z, i], chunk[_Y, i], chunk[_X, i] = z, y, x
        chunk[_SLOT, i] = _mix(_mix(_mix(salt, z), y), x) >> shift
        on_grid[i] = inside


@helper
def _list_on_grid(chunk: Array, on_grid: Array, count: int, table: Array, listed: Array) -> int:
    """List the chunk's points that are on the grid, and start fetching their slots."""
    length = 0
    for i in range(count):
        prefetch(table, chunk[_SLOT, i])
        listed[np.uint64(length)] = i
        length += on_grid[i]
    return length


@helper
def _look_up(table: Array, cells: Array, spare: Any, chunk: Array, i: Any) -> tuple[Any, Any]:
    """Find point i's cell by linear probing. Returns its slot in `table` and its row in `cells`.

    A slot holds a row, or 0 if it is empty. The cell is first written to the `spare` row, and an
    empty slot is read as that row. So the search ends on a match whether or not the cell is new.
    """
    z, y, x, slot = chunk[_Z, i], chunk[_Y, i], chunk[_X, i], chunk[_SLOT, i]
    cells[spare, _Z], cells[spare, _Y], cells[spare, _X] = z, y, x
    cells[spare, _HELD] = 0
    while True:
        entry = np.uint64(table[slot])
        row = entry + spare * np.uint64(entry == 0)
        differs = (cells[row, _Z] ^ z) | (cells[row, _Y] ^ y) | (cells[row, _X] ^ x)
        if not differs:
            return slot, row
        slot = np.uint32(slot + np.uint32(1)) & np.uint32(len(table) - 1)


@kernel
def _assign(
    points: Array,
    size: Array,
    bounds: Array,
    max_points: int,
    max_voxels: int,
    salt: int,
    cells: Array,
    moves: Array,
) -> tuple[int, int]:
    """Fill `cells` from row 1 on, and `moves`. Returns the numbers of voxels and of kept points."""
    bits = min(highest_bit(min(len(points), max_voxels) | 1) + 3, 32)  # at most a quarter full
    table = np.zeros(1 << bits, np.uint32)
    planar = np.empty((3, _CHUNK), np.float32)
    chunk = np.empty((4, _CHUNK), np.uint32)
    on_grid = np.empty(_CHUNK, np.bool_)
    listed = np.empty(_CHUNK, np.uint32)

    voxels = kept = 0
    for first in range(0, len(points), _CHUNK):
        count = min(_CHUNK, len(points) - first)
        _stage(points, first, count, planar)
        _locate(planar, count, size, bounds, np.uint32(salt), np.uint32(32 - bits), chunk, on_grid)
        for j in range(_list_on_grid(chunk, on_grid, count, table, listed)):
            spare = np.uint64(voxels + 1)
            slot, row = _look_up(table, cells, spare, chunk, listed[j])
            if row > np.uint64(max_voxels):
                continue
            table[slot] = row
            voxels += int(row == spare)
            held = np.int64(cells[row, _HELD])
            has_room = int(held < max_points)
            cells[row, _HELD] = held + has_room
            moves[np.uint64(kept), _POINT] = first + listed[j]
            moves[np.uint64(kept), _PLACE] = (np.int64(row) - 1) * max_points + held
            kept += has_room
    return voxels, kept


@helper
def _clear_places(flat_voxels: Array, columns: int, places: Array, count: int) -> None:
    for i in range(count):
        prefetch(flat_voxels, np.int64(places[min(i + _AHEAD, count - 1)]) * columns)
        for column in range(columns):
            flat_voxels[np.uint64(places[i] * columns + column)] = 0


@helper
def _copy_points(points: Array, moves: Array, flat_voxels: Array, places: Array) -> None:
    columns = points.shape[1]
    for i in range(len(moves)):
        prefetch(flat_voxels, moves[min(i + _AHEAD, len(moves) - 1), _PLACE] * columns)
        point, place = np.uint64(moves[i, _POINT]), moves[i, _PLACE]
        places[i] = place
        for column in range(columns):
            flat_voxels[np.uint64(place * columns + column)] = points[point, column]


@kernel
def _replace_result(
    points: Array,
    cells: Array,
    moves: Array,
    voxels: Array,
    coors: Array,
    counts: Array,
    places: Array,
    used: Array,
) -> None:
    """Overwrite the last call's outputs, of which `places` and `used` say what is not zero.

    `voxels` is up to 20 MB of mostly zeros, so clearing all of it would take most of the time.
    """
    flat_voxels = voxels.reshape(-1)
    _clear_places(flat_voxels, points.shape[1], places, used[_POINTS])
    _copy_points(points, moves, flat_voxels, places)
    for voxel in range(len(cells)):
        for axis in range(3):
            coors[voxel, axis] = cells[voxel, axis]
        counts[voxel] = cells[voxel, _HELD]
    for voxel in range(len(cells), used[_VOXELS]):
        coors[voxel, _Z] = coors[voxel, _Y] = coors[voxel, _X] = 0
        counts[voxel] = 0
    used[_VOXELS], used[_POINTS] = len(cells), len(moves)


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
    count, columns = points.shape
    cells = np.empty((min(count, max_voxels) + 2, 4), np.uint32)  # with row 0 and the spare row
    moves = np.empty((count, 2), np.int64)
    found, kept = _assign(
        points, voxel_size, coors_range, max_points, max_voxels, _SALT, cells, moves
    )
    outputs = (
        ctx.zeroed_once("voxels", (max_voxels, max_points, columns)),
        ctx.zeroed_once("coors", (max_voxels, 3), np.int32),
        ctx.zeroed_once("num_points_per_voxel", (max_voxels,), np.int32),
    )
    places = ctx.state("places", (max_voxels * max_points,), np.uint32)
    used = ctx.state("used", (2,), np.int64)
    _replace_result(points, cells[1 : found + 1], moves[:kept], *outputs, places, used)
    return (*outputs, np.array([found], np.int32))
