from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(over="ignore")
def run(point_xyz: Array, nearest_temp: Array | None, *, num_points: int) -> tuple[Array]:
    index = np.zeros((len(point_xyz), num_points), np.int32)
    for item, points in enumerate(point_xyz):
        nearest = np.float32(1e10) if nearest_temp is None else nearest_temp[item]
        for step in range(1, num_points):
            dx, dy, dz = points - points[:, index[item, step - 1], None]
            nearest = np.minimum(nearest, (dx * dx + dy * dy) + dz * dz)
            index[item, step] = nearest.argmax()
    return (index,)
