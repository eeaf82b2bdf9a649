from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


@np.errstate(all="ignore")
def run(
    xyz: Array, centers: Array, point_counts: Array, center_counts: Array, *, k: int
) -> tuple[Array, Array]:
    idx = np.zeros((len(centers), k), np.int32)
    dist2 = np.full(idx.shape, np.inf, np.float32)
    items = np.split(xyz, np.cumsum(point_counts), axis=1)
    for row, item in enumerate(np.repeat(np.arange(len(center_counts)), center_counts)):
        dx, dy, dz = items[item] - centers[row][:, None]
        distances = (dx * dx + dy * dy) + dz * dz
        order = np.argsort(distances, kind="stable")
        nearest = order[np.isfinite(distances[order])][:k]
        idx[row, : len(nearest)], dist2[row, : len(nearest)] = nearest, distances[nearest]
        if not len(nearest):
            idx[row, 0] = -1
    return idx, dist2
