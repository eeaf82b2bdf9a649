from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array


def run(
    mask: Array,
    ids: Array,
    center_int: Array,
    radius: Array,
    *,
    num_classes: int,
    feature_map_size_x: int,
    feature_map_size_y: int,
) -> tuple[Array]:
    heatmap = np.zeros((num_classes, feature_map_size_y, feature_map_size_x), np.float32)
    for drawn, class_id, (x, y), r in zip(
        mask, ids, center_int.T.tolist(), radius.tolist(), strict=False
    ):
        if drawn and class_id >= 1:
            rows = np.arange(max(y - r, 0), min(y + r + 1, feature_map_size_y))[:, None]
            columns = np.arange(max(x - r, 0), min(x + r + 1, feature_map_size_x))
            sigma = (2 * r + 1) / 6
            bump = np.exp(
                -((rows - float(y)) ** 2 + (columns - float(x)) ** 2) / (2 * sigma * sigma)
            )
            plane = heatmap[class_id - 1]
            plane[rows, columns] = np.maximum(plane[rows, columns], bump)
    return (heatmap,)
