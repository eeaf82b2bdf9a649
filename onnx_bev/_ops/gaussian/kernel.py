from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._spec import Array

_ONE, _TWO, _FOUR = np.float32(1), np.float32(2), np.float32(4)


@helper
def _root(a: Any, b: Any, c: Any) -> Any:
    return (b + np.sqrt(b * b - _FOUR * a * c)) / _TWO


@helper
def _fits(value: Any) -> bool:
    return -(2.0**31) <= value < 2.0**31


@kernel
def _encode(
    boxes: Array,
    floats: tuple[float, float, float, float, float],
    ints: tuple[int, int, int, int, int, int],
    center_int: Array,
    radius: Array,
    mask: Array,
    ind: Array,
    targets: Array,
) -> None:
    overlap, voxel_x, voxel_y, low_x, low_y = floats
    stride, min_radius, size_x, size_y, norm_bbox, flip_angle = ints
    o, step = np.float32(overlap), np.float32(stride)
    for i in range(len(radius)):
        cx = (boxes[0, i] - np.float32(low_x)) / np.float32(voxel_x) / step
        cy = (boxes[1, i] - np.float32(low_y)) / np.float32(voxel_y) / step
        u, v = boxes[3, i] / np.float32(voxel_x) / step, boxes[4, i] / np.float32(voxel_y) / step
        first = _root(_ONE, u + v, u * v * (_ONE - o) / (_ONE + o))
        second = _root(_FOUR, _TWO * (u + v), u * v * (_ONE - o))
        third = _root(_FOUR * o, -_TWO * o * (u + v), u * v * (o - _ONE))
        least = min(first, min(second, third))
        sized = _fits(least) and first == first and second == second and third == third
        x, y = int(cx) if _fits(cx) else 0, int(cy) if _fits(cy) else 0
        center_int[0, i], center_int[1, i] = x, y
        radius[i] = max(min_radius, int(least)) if sized else min_radius
        if not (sized and _fits(cx) and _fits(cy) and u > 0 and v > 0 and 0 <= x < size_x and 0 <= y < size_y):
            continue
        mask[i], ind[i] = 1, y * size_x + x
        targets[0, i], targets[1, i], targets[2, i] = cx - np.float32(x), cy - np.float32(y), boxes[2, i]
        for row in range(3, 6):
            targets[row, i] = math.log(boxes[row, i]) if norm_bbox else boxes[row, i]
        targets[6 + flip_angle, i], targets[7 - flip_angle, i] = math.sin(boxes[6, i]), math.cos(boxes[6, i])
        for row in range(7, len(boxes)):
            targets[row + 1, i] = boxes[row, i]


_FLOATS = ("gaussian_overlap", "voxel_size_x", "voxel_size_y", "pc_range_x", "pc_range_y")
_INTS = ("feature_map_stride", "min_radius", "feature_map_size_x", "feature_map_size_y", "norm_bbox", "flip_angle")


def run(ctx: Context, gt_boxes: Array, *, num_max_objs: int, **attrs: Any) -> tuple[Array, ...]:
    count = min(gt_boxes.shape[1], num_max_objs)
    outputs = (
        np.empty((2, count), np.int32),
        np.empty(count, np.int32),
        np.zeros(num_max_objs, np.uint8),
        np.zeros(num_max_objs, np.int32),
        np.zeros((len(gt_boxes) + 1, num_max_objs), np.float32),
    )
    _encode(gt_boxes, tuple(attrs[name] for name in _FLOATS), tuple(attrs[name] for name in _INTS), *outputs)
    return outputs
