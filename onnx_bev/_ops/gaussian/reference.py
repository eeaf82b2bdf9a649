from __future__ import annotations

from typing import Any

import numpy as np

from onnx_bev._opdef import Array


def _truncate(values: Array) -> tuple[Array, Array]:
    fits = (values >= -(2**31)) & (values < 2**31)
    return np.where(fits, values, 0).astype(np.int32), fits


@np.errstate(all="ignore")
def run(gt_boxes: Array, **attrs: Any) -> tuple[Array, ...]:
    f32, slots = np.float32, attrs["num_max_objs"]
    boxes = gt_boxes[:, :slots]
    low, voxel, size = (
        np.array([[attrs[f"{name}_x"]], [attrs[f"{name}_y"]]])
        for name in ("pc_range", "voxel_size", "feature_map_size")
    )
    stride, o = f32(attrs["feature_map_stride"]), f32(attrs["gaussian_overlap"])
    center = (boxes[:2] - low.astype(f32)) / voxel.astype(f32) / stride
    u, v = boxes[3:5] / voxel.astype(f32) / stride
    one, two, four = f32(1), f32(2), f32(4)
    quadratics = (
        (one, u + v, u * v * (one - o) / (one + o)),
        (four, two * (u + v), u * v * (one - o)),
        (four * o, -two * o * (u + v), u * v * (o - one)),
    )
    roots = [(b + np.sqrt(b * b - four * a * c)) / two for a, b, c in quadratics]
    center_int, center_fits = _truncate(center)
    radius, radius_fits = _truncate(np.min(roots, axis=0))
    valid = (
        (center_fits & (center_int >= 0) & (center_int < size)).all(axis=0)
        & radius_fits
        & (u > 0)
        & (v > 0)
    )

    angle = [np.sin(boxes[6]), np.cos(boxes[6])]
    targets = np.vstack(
        [
            center - center_int.astype(f32),
            boxes[2],
            np.log(boxes[3:6]) if attrs["norm_bbox"] else boxes[3:6],
            angle[::-1] if attrs["flip_angle"] else angle,
            boxes[7:],
        ]
    )
    mask, ind = np.zeros(slots, np.uint8), np.zeros(slots, np.int32)
    ret_boxes = np.zeros((len(targets), slots), f32)
    kept = np.flatnonzero(valid)
    mask[kept] = 1
    ind[kept] = center_int[1, kept] * size[0] + center_int[0, kept]
    ret_boxes[:, kept] = targets[:, kept]
    return center_int, np.maximum(radius, np.int32(attrs["min_radius"])), mask, ind, ret_boxes
