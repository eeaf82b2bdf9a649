from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


def run(
    features: Array, feature_counts: Array, indices: Array, index_counts: Array
) -> tuple[Array]:
    y = np.zeros((len(indices), features.shape[1], indices.shape[1]), np.float32)
    items = np.split(features, np.cumsum(feature_counts)[:-1])
    for ball, item in enumerate(np.repeat(np.arange(len(index_counts)), index_counts)):
        if indices[ball, :1].tolist() != [-1]:
            y[ball] = items[item][indices[ball]].T
    return (y,)
