"""Voxelisation through a hash table whose size follows the points."""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._compute.simd import highest_bit
from onnx_bev._spec import Array

_MIX_X, _MIX_Y, _MIX_Z = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F), np.uint64(0x165667B19E3779F9)


@kernel
def _voxelize(
    points: Array, size: Array, bounds: Array, voxels: Array, coors: Array, counts: Array, voxel_num: Array
) -> None:
    """The outputs hold zeros or the previous result, of which only the used part needs clearing."""
    max_voxels, max_points, columns = voxels.shape
    flat = voxels.reshape(-1)
    for voxel in range(voxel_num[0]):
        start = voxel * max_points * columns
        for i in range(np.uint64(start), np.uint64(start + counts[voxel] * columns)):
            flat[i] = 0
        coors[voxel, 0] = coors[voxel, 1] = coors[voxel, 2] = counts[voxel] = 0

    bits = highest_bit(min(len(points), max_voxels) | 1) + 3
    table, last_slot = np.zeros(1 << bits, np.uint32), np.uint64((1 << bits) - 1)  # voxel numbers from 1
    size_x, size_y, size_z, low_x, low_y, low_z = size[0], size[1], size[2], bounds[0], bounds[1], bounds[2]
    grid_x = np.rint((bounds[3] - low_x) / size_x)
    grid_y = np.rint((bounds[4] - low_y) / size_y)
    grid_z = np.rint((bounds[5] - low_z) / size_z)
    found = 0
    for point in range(len(points)):
        fx, fy = (points[point, 0] - low_x) / size_x, (points[point, 1] - low_y) / size_y
        fz = (points[point, 2] - low_z) / size_z
        if not ((fx >= 0) & (fx < grid_x) & (fy >= 0) & (fy < grid_y) & (fz >= 0) & (fz < grid_z)):
            continue
        x, y, z = np.int32(fx), np.int32(fy), np.int32(fz)
        slot = (np.uint64(x) * _MIX_X + np.uint64(y) * _MIX_Y + np.uint64(z) * _MIX_Z) >> np.uint64(64 - bits)
        while table[slot]:
            row = np.uint32(table[slot] - 1)
            if (coors[row, 0] == z) & (coors[row, 1] == y) & (coors[row, 2] == x):
                break
            slot = (slot + np.uint64(1)) & last_slot
        if not table[slot]:
            if found == max_voxels:
                continue
            coors[found, 0], coors[found, 1], coors[found, 2] = z, y, x
            found += 1
            table[slot] = found
        row = np.uint32(table[slot] - 1)
        held = counts[row]
        if held < max_points:
            counts[row] = held + 1
            start = (np.int64(row) * max_points + held) * columns
            for column in range(columns):
                flat[np.uint64(start + column)] = points[point, column]
    voxel_num[0] = found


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
    columns = points.shape[1]
    # A new column count brings a new `voxels`, all zeros, so clearing by the old counts stays harmless.
    outputs = (
        ctx.buffer("voxels", (max_voxels, max_points, columns)),
        ctx.buffer("coors", (max_voxels, 3), np.int32),
        ctx.buffer("counts", (max_voxels,), np.int32),
        ctx.buffer("voxel_num", (1,), np.int32),
    )
    _voxelize(points, voxel_size, coors_range, *outputs)
    return outputs
