from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(all="ignore")
def run(
    points: Array,
    voxel_size: Array,
    coors_range: Array,
    *,
    max_points: int,
    max_voxels: int,
    deterministic: int,
) -> tuple[Array, ...]:
    least, greatest = coors_range[:3], coors_range[3:]
    cells = np.floor((points[:, :3] - least) / voxel_size)
    inside = ((cells >= 0) & (cells < np.round((greatest - least) / voxel_size))).all(axis=1)
    members: dict[tuple[int, ...], list[Array]] = {}
    for point, cell in zip(points[inside], cells[inside].astype(int).tolist(), strict=True):
        members.setdefault(tuple(cell), []).append(point)

    voxels = np.zeros((max_voxels, max_points, points.shape[1]), np.float32)
    coors, counts = np.zeros((max_voxels, 3), np.int32), np.zeros(max_voxels, np.int32)
    for voxel, (cell, rows) in zip(range(max_voxels), members.items(), strict=False):
        coors[voxel], counts[voxel] = cell[::-1], min(len(rows), max_points)
        voxels[voxel, : counts[voxel]] = rows[:max_points]
    return voxels, coors, counts, np.array([min(len(members), max_voxels)], np.int32)
