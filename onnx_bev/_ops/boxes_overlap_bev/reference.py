from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._ops.boxes_overlap_bev.spec import FIVE_COLUMNS, LEAST_DIVISOR
from onnx_bev._ops.common.boxes.reference import shared_area


def _overlap(a: Array, b: Array, mode_flag: int) -> float:
    shared = shared_area(a, b)
    if not shared:
        return 0.0
    area_a, area_b = a[3] * a[4], b[3] * b[4]
    divisors = (1, area_a + area_b - shared, area_a)
    return shared / max(divisors[mode_flag], LEAST_DIVISOR)


@np.errstate(over="ignore")
def run(
    boxes_a: Array,
    boxes_b: Array,
    *,
    format_flag: int,
    clockwise: int,
    mode_flag: int,
    aligned: int,
    margin: float,
) -> tuple[Array]:
    rows, columns = boxes_a.astype(float), boxes_b.astype(float)
    if format_flag == FIVE_COLUMNS:
        rows, columns = (np.insert(boxes, [2, 4], 0, axis=1) for boxes in (rows, columns))
    if not clockwise:
        rows[:, 6], columns[:, 6] = -rows[:, 6], -columns[:, 6]
    if aligned:
        pairs = zip(rows, columns, strict=True)
        return (np.array([_overlap(a, b, mode_flag) for a, b in pairs], np.float32),)
    overlaps = [_overlap(a, b, mode_flag) for a in rows for b in columns]
    return (np.array(overlaps, np.float32).reshape(len(rows), len(columns)),)
