from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._ops.common.boxes.reference import iou


def run(boxes: Array, scores: Array, *, iou_threshold: float) -> tuple[Array]:
    boxes = boxes.astype(float)
    reach = np.hypot(boxes[:, 3], boxes[:, 4]) / 2
    keep = np.zeros(0, np.int64)
    for box in np.argsort(-scores, kind="stable"):
        near = keep[np.hypot(*(boxes[keep, :2] - boxes[box, :2]).T) <= reach[keep] + reach[box]]
        if not any(iou(boxes[kept], boxes[box]) > iou_threshold for kept in near):
            keep = np.append(keep, box)
    return (keep,)
