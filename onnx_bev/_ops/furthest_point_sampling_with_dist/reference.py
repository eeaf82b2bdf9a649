from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


def run(points_dist: Array, nearest_temp: Array | None, *, num_points: int) -> tuple[Array]:
    index = np.zeros((len(points_dist), num_points), np.int32)
    for item, table in enumerate(points_dist):
        nearest = np.float32(1e10) if nearest_temp is None else nearest_temp[item]
        for step in range(1, num_points):
            nearest = np.fmin(nearest, table[index[item, step - 1]])
            index[item, step] = nearest.argmax()
    return (index,)
