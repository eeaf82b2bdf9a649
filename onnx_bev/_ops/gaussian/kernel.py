"""CenterPoint's targets, box by box. All arithmetic is in float32, in the order of the spec."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._opdef import Array

_ONE, _TWO, _FOUR = np.float32(1), np.float32(2), np.float32(4)
_X, _Y, _Z, _DX, _DY, _DZ, _YAW = range(7)  # the rows of `gt_boxes`


class _Attributes(NamedTuple):
    feature_map_stride: int
    gaussian_overlap: float
    min_radius: int
    num_max_objs: int
    voxel_size_x: float
    voxel_size_y: float
    pc_range_x: float
    pc_range_y: float
    feature_map_size_x: int
    feature_map_size_y: int
    norm_bbox: int
    flip_angle: int


@helper
def _fits_int32(value: Any) -> bool:
    """It is false for NaN."""
    return -(2.0**31) <= value < 2.0**31


@helper
def _in_cells(length: Any, voxel_size: float, stride: int) -> Any:
    return length / np.float32(voxel_size) / np.float32(stride)


@helper
def _root(a: Any, b: Any, c: Any) -> Any:
    return (b + np.sqrt(b * b - _FOUR * a * c)) / _TWO


@helper
def _least_root(u: Any, v: Any, o: Any) -> Any:
    """The radius for a box of u by v cells and overlap o; NaN if any of the three roots is."""
    first = _root(_ONE, u + v, u * v * (_ONE - o) / (_ONE + o))
    second = _root(_FOUR, _TWO * (u + v), u * v * (_ONE - o))
    third = _root(_FOUR * o, -_TWO * o * (u + v), u * v * (o - _ONE))
    return np.minimum(first, np.minimum(second, third))


@helper
def _encode_shape(boxes: Array, i: int, attrs: _Attributes, targets: Array) -> None:
    """Write all of a box's targets except its offsets."""
    targets[_Z, i] = boxes[_Z, i]
    for row in range(_DX, _DZ + 1):
        targets[row, i] = math.log(boxes[row, i]) if attrs.norm_bbox else boxes[row, i]
    sin, cos = math.sin(boxes[_YAW, i]), math.cos(boxes[_YAW, i])
    targets[_YAW, i] = cos if attrs.flip_angle else sin
    targets[_YAW + 1, i] = sin if attrs.flip_angle else cos
    for row in range(_YAW + 1, len(boxes)):
        targets[row + 1, i] = boxes[row, i]


@kernel
def _encode(
    boxes: Array,
    attrs: _Attributes,
    center_int: Array,
    radius: Array,
    mask: Array,
    ind: Array,
    targets: Array,
) -> None:
    stride = attrs.feature_map_stride
    for i in range(len(radius)):
        cx = _in_cells(boxes[_X, i] - np.float32(attrs.pc_range_x), attrs.voxel_size_x, stride)
        cy = _in_cells(boxes[_Y, i] - np.float32(attrs.pc_range_y), attrs.voxel_size_y, stride)
        x = int(cx) if _fits_int32(cx) else 0
        y = int(cy) if _fits_int32(cy) else 0
        center_int[0, i], center_int[1, i] = x, y

        u = _in_cells(boxes[_DX, i], attrs.voxel_size_x, stride)
        v = _in_cells(boxes[_DY, i], attrs.voxel_size_y, stride)
        root = _least_root(u, v, np.float32(attrs.gaussian_overlap))
        radius[i] = max(attrs.min_radius, int(root) if _fits_int32(root) else 0)

        representable = _fits_int32(cx) and _fits_int32(cy) and _fits_int32(root)
        on_map = 0 <= x < attrs.feature_map_size_x and 0 <= y < attrs.feature_map_size_y
        if representable and on_map and u > 0 and v > 0:
            mask[i] = 1
            ind[i] = y * attrs.feature_map_size_x + x
            targets[_X, i] = cx - np.float32(x)
            targets[_Y, i] = cy - np.float32(y)
            _encode_shape(boxes, i, attrs, targets)


def run(ctx: Context, gt_boxes: Array, **attrs: Any) -> tuple[Array, ...]:
    slots = attrs["num_max_objs"]
    count = min(gt_boxes.shape[1], slots)
    center_int = np.empty((2, count), np.int32)
    radius = np.empty(count, np.int32)
    mask = np.zeros(slots, np.uint8)
    ind = np.zeros(slots, np.int32)
    targets = np.zeros((len(gt_boxes) + 1, slots), np.float32)
    _encode(gt_boxes, _Attributes(**attrs), center_int, radius, mask, ind, targets)
    return center_int, radius, mask, ind, targets
