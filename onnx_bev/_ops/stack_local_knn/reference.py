from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._ops.common.neighbourhoods.reference import candidates
from onnx_bev._ops.stack_knn import reference as knn


@np.errstate(all="ignore")
def run(
    xyz: Array,
    centers: Array,
    point_counts: Array,
    center_counts: Array,
    queries: Array,
    *,
    k: int,
    max_distance: float,
    ball: int,
    max_candidates: int,
) -> tuple[Array, Array]:
    idx = np.zeros((*queries.shape[:2], k), np.int32)
    dist2 = np.empty(idx.shape, np.float32)
    by_center = candidates(xyz, centers, point_counts, center_counts, max_distance, ball)
    for row, found in enumerate(by_center):
        points = found.points[:max_candidates]
        counts = np.array([len(points)]), np.array([queries.shape[1]])
        idx[row], dist2[row] = knn.run(xyz[:, points], queries[row], *counts, k=k)
        real = np.isfinite(dist2[row])
        idx[row, real] = points[idx[row, real]] - found.frame_start
    return idx, dist2
