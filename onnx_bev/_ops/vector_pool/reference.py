from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._ops.common.neighbourhoods.reference import candidates


@np.errstate(all="ignore")
def run(
    xyz: Array,
    centers: Array,
    point_counts: Array,
    center_counts: Array,
    features: Array,
    *,
    grid: Sequence[int],
    max_distance: float,
    ball: int,
    sample_num: int,
    first: int,
) -> tuple[Array, Array, Array]:
    counts = np.zeros((len(centers), math.prod(grid)), np.int32)
    pooled = np.zeros((*counts.shape, features.shape[1]), np.float32)
    offsets = np.zeros((*counts.shape, 3), np.float32)
    radius = np.float32(max_distance)
    edges = (radius + radius) / np.array(grid, np.float32)
    by_center = candidates(xyz, centers, point_counts, center_counts, max_distance, ball)
    for row, found in enumerate(by_center):
        x, y, z = np.floor((found.offsets + radius) / edges).astype(np.int64).T
        cells = np.minimum((x * grid[1] + y) * grid[2] + z, counts.shape[1] - 1)
        accepted = np.sort(np.unique(cells, return_index=True)[1]) if first else np.arange(len(x))
        accepted = accepted[: sample_num or None]
        for cell in np.unique(cells[accepted]):
            members = accepted[cells[accepted] == cell]
            counts[row, cell] = len(members)
            pooled[row, cell] = features[found.points[members]].mean(axis=0, dtype=np.float64)
            offsets[row, cell] = found.offsets[members].mean(axis=0, dtype=np.float64)
    return pooled, offsets, counts
