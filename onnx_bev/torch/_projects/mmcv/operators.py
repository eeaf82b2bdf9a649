"""What is replaced in `mmcv.ops`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._binding.apply import require
from onnx_bev.torch._functions.attention import multi_scale_deformable_attn
from onnx_bev.torch._functions.inside import from_bottom, is_inside, points_in_boxes_part
from onnx_bev.torch._functions.neighbours import gather_points, knn, three_interpolate, three_nn
from onnx_bev.torch._functions.nms import nms3d, nms_rotated
from onnx_bev.torch._functions.overlaps import box_iou_rotated, boxes_iou3d, boxes_overlap_bev
from onnx_bev.torch._functions.points import (
    ball_query,
    furthest_point_sample,
    furthest_point_sample_with_dist,
    grouping_operation,
    voxelization,
)
from onnx_bev.torch._functions.rois import Convention, pool_points, pool_voxels
from onnx_bev.torch._functions.scatter import (
    dynamic_scatter,
    gradients,
    reduce_by_voxel,
)
from onnx_bev.torch._projects.mmcv.deform_conv import deform_conv2d, modulated_deform_conv2d
from onnx_bev.torch._projects.mmcv.nms import upright_nms

_BOXES = Convention(z_is_bottom=True, margin=0)


def _attention_on_the_cpu(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Attention modules call this without a GPU. Its own form would export as GridSample nodes."""
    shapes = torch.as_tensor(shapes)
    areas = shapes[:, 0] * shapes[:, 1]
    starts = areas.cumsum(0) - areas
    return multi_scale_deformable_attn(value, shapes, starts, locations, weights)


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
    results = voxelization(points, voxel_size, coors_range, max_points, max_voxels)
    for buffer, result in zip(buffers, results, strict=True):
        buffer[: len(result)] = result
    voxel_num.fill_(len(results[0]))


def _dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    coors[:] = voxelization(points, voxel_size, coors_range, -1)


def _dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    found = gradients(
        grad_reduced_feats,
        feats,
        None,
        reduce_type=reduce_type,
        voxel_feats=reduced_feats,
        point2voxel_map=coors_idx,
        voxel_points_count=reduce_count,
    )
    grad_feats.copy_(found["feats"])


def scatter_all_frames(layer: Any, points: Tensor, coors: Tensor) -> tuple[Tensor, Tensor]:
    """The layer loops over as many frames as its last point says. One sort gives the same order."""
    return layer.forward_single(points, coors)


def _iou3d_nms3d_forward(
    boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float
) -> None:
    """The boxes come best first. It puts the kept rows at the start of `keep`."""
    kept = nms3d(boxes, -torch.arange(boxes.shape[0]).float(), nms_overlap_thresh)
    keep[torch.arange(kept.shape[0])] = kept
    num_out.copy_(torch.ones_like(kept).sum())


def _points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """`[B, points, boxes]`, 1 where a point is inside."""
    require("points_in_boxes_all", "boxes", boxes, "B", "T", 7)
    require("points_in_boxes_all", "points", points, boxes.shape[0], "N", 3)
    return is_inside(points[:, :, None], from_bottom(boxes)[:, None], 0).int()


def _roiaware_pool3d(
    rois: Tensor, pts: Tensor, pts_feature: Tensor, out_size: Any, max_pts_per_voxel: int, mode: int
) -> Tensor:
    kind = {0: "max", 1: "mean"}[mode]
    return pool_voxels(rois, pts, pts_feature, out_size, max_pts_per_voxel, kind, _BOXES)


def _roipoint_pool3d(
    points: Tensor, point_features: Tensor, boxes3d: Tensor, num_sampled_points: int = 512
) -> tuple[Tensor, Tensor]:
    return pool_points(points, point_features, boxes3d, num_sampled_points, _BOXES)


EXTENSIONS: dict[str, dict[str, Any]] = {
    "mmcv._ext": {
        "dynamic_point_to_voxel_backward": _dynamic_point_to_voxel_backward,
        "dynamic_point_to_voxel_forward": reduce_by_voxel,
        "dynamic_voxelize_forward": _dynamic_voxelize_forward,
        "hard_voxelize_forward": _hard_voxelize_forward,
        "iou3d_nms3d_forward": _iou3d_nms3d_forward,
        "ms_deform_attn_forward": multi_scale_deformable_attn,
    }
}

REPLACEMENTS: dict[str, dict[str, Any]] = {
    "mmcv.ops.ball_query": {"BallQuery": ball_query},
    "mmcv.ops.box_iou_rotated": {"box_iou_rotated": box_iou_rotated},
    "mmcv.ops.deform_conv": {"DeformConv2dFunction": deform_conv2d},
    "mmcv.ops.furthest_point_sample": {
        "FurthestPointSampling": furthest_point_sample,
        "FurthestPointSamplingWithDist": furthest_point_sample_with_dist,
    },
    "mmcv.ops.gather_points": {"GatherPoints": gather_points},
    "mmcv.ops.group_points": {"GroupingOperation": grouping_operation},
    "mmcv.ops.iou3d": {
        "boxes_iou3d": boxes_iou3d,
        "boxes_overlap_bev": boxes_overlap_bev,
        "nms3d": nms3d,
    },
    "mmcv.ops.knn": {"KNN": knn},
    "mmcv.ops.modulated_deform_conv": {"ModulatedDeformConv2dFunction": modulated_deform_conv2d},
    "mmcv.ops.multi_scale_deform_attn": {
        "MultiScaleDeformableAttnFunction": multi_scale_deformable_attn,
        "multi_scale_deformable_attn_pytorch": _attention_on_the_cpu,
    },
    "mmcv.ops.nms": {"NMSop": upright_nms, "nms_rotated": nms_rotated},
    "mmcv.ops.points_in_boxes": {
        "points_in_boxes_all": _points_in_boxes_all,
        "points_in_boxes_cpu": _points_in_boxes_all,
        "points_in_boxes_part": points_in_boxes_part,
    },
    "mmcv.ops.roiaware_pool3d": {"RoIAwarePool3dFunction": _roiaware_pool3d},
    "mmcv.ops.roipoint_pool3d": {"RoIPointPool3dFunction": _roipoint_pool3d},
    "mmcv.ops.scatter_points": {
        "_DynamicScatter": dynamic_scatter,
        "DynamicScatter.forward": scatter_all_frames,
    },
    "mmcv.ops.three_interpolate": {"ThreeInterpolate": three_interpolate},
    "mmcv.ops.three_nn": {"ThreeNN": three_nn},
    "mmcv.ops.voxelize": {"_Voxelization": voxelization},
}
