"""What is replaced in `mmcv.ops`, and in MMDetection3D's own code for voxels."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch import (
    _attention,
    _inside,
    _neighbours,
    _nms,
    _overlaps,
    _points,
    _rois,
    _scatter,
)
from onnx_bev.torch._apply import require
from onnx_bev.torch._standing_in.mmcv_deform_conv import deform_conv2d
from onnx_bev.torch._standing_in.mmcv_nms import upright_nms

_BOXES = _rois.Convention(z_is_bottom=True, margin=0)


def _attention_on_the_cpu(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Attention modules call this without a GPU. Its own form would export as GridSample nodes."""
    shapes = torch.as_tensor(shapes)
    areas = shapes[:, 0] * shapes[:, 1]
    starts = areas.cumsum(0) - areas
    return _attention.multi_scale_deformable_attn(value, shapes, starts, locations, weights)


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


def _dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    coors[:] = _points.voxelization(points, voxel_size, coors_range, -1)


def _dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    found = _scatter.gradients(
        grad_reduced_feats,
        feats,
        None,
        reduce_type=reduce_type,
        voxel_feats=reduced_feats,
        point2voxel_map=coors_idx,
        voxel_points_count=reduce_count,
    )
    grad_feats.copy_(found["feats"])


def _dynamic_scatter_3d(
    feats: Tensor, coors: Tensor, reduce_type: str = "max", return_map: bool = False
) -> tuple[Tensor, ...]:
    if return_map:
        return _scatter.reduce_by_voxel(feats, coors, reduce_type)[:3]
    return _scatter.dynamic_scatter(feats, coors, reduce_type)


def _scatter_all_frames(layer: Any, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
    """The layer loops over as many frames as its last point says. One sort gives the same order."""
    return layer.forward_single(points, coors)


def _voxel_to_points(
    encoder: Any, pts_coors: Tensor, voxel_mean: Tensor, voxel_coors: Tensor
) -> Tensor:
    """Each point's row of `voxel_mean`, which DynamicScatter made from these `pts_coors`.

    The encoders look it up on a canvas of the whole grid, which takes 720 MB for KITTI's and does
    not export. A dropped point reads an arbitrary cell there, and gets zeros here.
    """
    voxel_of_point = _scatter.voxel_of_each(pts_coors)
    return _scatter.with_zeros_in_front(voxel_mean)[voxel_of_point + 1]


def _points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """`[B, points, boxes]`, 1 where a point is inside."""
    require("points_in_boxes_all", "boxes", boxes, "B", "T", 7)
    require("points_in_boxes_all", "points", points, boxes.shape[0], "N", 3)
    return _inside.is_inside(points[:, :, None], _inside.from_bottom(boxes)[:, None], 0).int()


def _roiaware_pool3d(
    rois: Tensor, pts: Tensor, pts_feature: Tensor, out_size: Any, max_pts_per_voxel: int, mode: int
) -> Tensor:
    kind = {0: "max", 1: "mean"}[mode]
    return _rois.pool_voxels(rois, pts, pts_feature, out_size, max_pts_per_voxel, kind, _BOXES)


def _roipoint_pool3d(
    points: Tensor, point_features: Tensor, boxes3d: Tensor, num_sampled_points: int = 512
) -> tuple[Tensor, Tensor]:
    return _rois.pool_points(points, point_features, boxes3d, num_sampled_points, _BOXES)


EXTENSIONS: dict[str, dict[str, Any]] = {
    "mmcv._ext": {
        "dynamic_point_to_voxel_backward": _dynamic_point_to_voxel_backward,
        "dynamic_point_to_voxel_forward": _scatter.reduce_by_voxel,
        "dynamic_voxelize_forward": _dynamic_voxelize_forward,
        "hard_voxelize_forward": _hard_voxelize_forward,
    }
}

REPLACEMENTS = {
    "mmcv.ops.ball_query": {"BallQuery": _points.ball_query},
    "mmcv.ops.box_iou_rotated": {"box_iou_rotated": _overlaps.box_iou_rotated},
    "mmcv.ops.deform_conv": {"DeformConv2dFunction": deform_conv2d},
    "mmcv.ops.furthest_point_sample": {
        "FurthestPointSampling": _points.furthest_point_sample,
        "FurthestPointSamplingWithDist": _points.furthest_point_sample_with_dist,
    },
    "mmcv.ops.gather_points": {"GatherPoints": _neighbours.gather_points},
    "mmcv.ops.group_points": {"GroupingOperation": _points.grouping_operation},
    "mmcv.ops.iou3d": {
        "boxes_iou3d": _overlaps.boxes_iou3d,
        "boxes_overlap_bev": _overlaps.boxes_overlap_bev,
        "nms3d": _nms.nms3d,
    },
    "mmcv.ops.knn": {"KNN": _neighbours.knn},
    "mmcv.ops.multi_scale_deform_attn": {
        "MultiScaleDeformableAttnFunction": _attention.multi_scale_deformable_attn,
        "multi_scale_deformable_attn_pytorch": _attention_on_the_cpu,
    },
    "mmcv.ops.nms": {"NMSop": upright_nms, "nms_rotated": _nms.nms_rotated},
    "mmcv.ops.points_in_boxes": {
        "points_in_boxes_all": _points_in_boxes_all,
        "points_in_boxes_cpu": _points_in_boxes_all,
        "points_in_boxes_part": _inside.points_in_boxes_part,
    },
    "mmcv.ops.roiaware_pool3d": {"RoIAwarePool3dFunction": _roiaware_pool3d},
    "mmcv.ops.roipoint_pool3d": {"RoIPointPool3dFunction": _roipoint_pool3d},
    "mmcv.ops.scatter_points": {
        "_DynamicScatter": _scatter.dynamic_scatter,
        "DynamicScatter.forward": _scatter_all_frames,
    },
    "mmcv.ops.three_interpolate": {"ThreeInterpolate": _neighbours.three_interpolate},
    "mmcv.ops.three_nn": {"ThreeNN": _neighbours.three_nn},
    "mmcv.ops.voxelize": {"_Voxelization": _points.voxelization},
    "mmdet3d.models.data_preprocessors.voxelize": {
        "_DynamicScatter": _dynamic_scatter_3d,
        "_Voxelization": _points.voxelization,
        "DynamicScatter3D.forward": _scatter_all_frames,
    },
    "mmdet3d.models.voxel_encoders.pillar_encoder": {
        "DynamicPillarFeatureNet.map_voxel_center_to_point": _voxel_to_points
    },
    "mmdet3d.models.voxel_encoders.voxel_encoder": {
        "DynamicVFE.map_voxel_center_to_point": _voxel_to_points
    },
}
