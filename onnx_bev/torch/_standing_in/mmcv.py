"""What is replaced in `mmcv.ops`, and in MMDetection3D's copy of one of them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch import _attention, _neighbours, _nms, _points
from onnx_bev.torch._standing_in.mmcv_deform_conv import deform_conv2d
from onnx_bev.torch._standing_in.mmcv_nms import upright_nms
from onnx_bev.torch._unsupported import Unsupported


def _attention_on_the_cpu(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Attention modules call this without a GPU. Its own form would export as GridSample nodes."""
    shapes = torch.as_tensor(shapes)
    areas = shapes[:, 0] * shapes[:, 1]
    starts = areas.cumsum(0) - areas
    return _attention.multi_scale_deformable_attn(value, shapes, starts, locations, weights)


def _voxelization(
    points: Tensor,
    voxel_size: Any,
    coors_range: Any,
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    if -1 in (max_points, max_voxels):
        raise Unsupported("MMCV's dynamic voxelization")
    return _points.voxelization(points, voxel_size, coors_range, max_points, max_voxels)


def _hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    *outputs: Tensor,
    max_points: int,
    max_voxels: int,
    **ignored: Any,
) -> None:
    """For code that calls the extension itself, with outputs to fill. It does not export."""
    *buffers, voxel_num = outputs
    results = _points.voxelization(points, voxel_size, coors_range, max_points, max_voxels)
    for buffer, result in zip(buffers, results, strict=True):
        buffer[: len(result)] = result
    voxel_num.fill_(len(results[0]))


def _points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """`[B, points, boxes]`, 1 where a point is inside. A box's z is that of its bottom here."""
    x, y, z = (points[:, :, None] - boxes[:, None, :, :3]).unbind(3)
    length, width, height, yaw = boxes[:, None, :, 3:7].unbind(3)
    along, across = x * yaw.cos() + y * yaw.sin(), y * yaw.cos() - x * yaw.sin()
    is_above_footprint = (along.abs() < length / 2) & (across.abs() < width / 2)
    return (is_above_footprint & (z >= 0) & (z <= height)).int()


def _points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """`[B, points]`: the first box that holds each point, or -1."""
    inside = _points_in_boxes_all(points, boxes)
    # `argmax` finds the first of equal values, so a column in front wins where no box does.
    return torch.nn.functional.pad(inside, (1, 0)).argmax(2).int() - 1


EXTENSIONS = {"mmcv._ext": {"hard_voxelize_forward": _hard_voxelize_forward}}

REPLACEMENTS = {
    "mmcv.ops.ball_query": {"BallQuery": _points.ball_query},
    "mmcv.ops.deform_conv": {"DeformConv2dFunction": deform_conv2d},
    "mmcv.ops.furthest_point_sample": {"FurthestPointSampling": _points.furthest_point_sample},
    "mmcv.ops.gather_points": {"GatherPoints": _neighbours.gather_points},
    "mmcv.ops.group_points": {"GroupingOperation": _points.grouping_operation},
    "mmcv.ops.iou3d": {"nms3d": _nms.nms3d},
    "mmcv.ops.knn": {"KNN": _neighbours.knn},
    "mmcv.ops.multi_scale_deform_attn": {
        "MultiScaleDeformableAttnFunction": _attention.multi_scale_deformable_attn,
        "multi_scale_deformable_attn_pytorch": _attention_on_the_cpu,
    },
    "mmcv.ops.nms": {"NMSop": upright_nms, "nms_rotated": _nms.nms_rotated},
    "mmcv.ops.points_in_boxes": {
        "points_in_boxes_all": _points_in_boxes_all,
        "points_in_boxes_part": _points_in_boxes_part,
    },
    "mmcv.ops.three_interpolate": {"ThreeInterpolate": _neighbours.three_interpolate},
    "mmcv.ops.three_nn": {"ThreeNN": _neighbours.three_nn},
    "mmcv.ops.voxelize": {"_Voxelization": _voxelization},
    "mmdet3d.models.data_preprocessors.voxelize": {"_Voxelization": _voxelization},
}
