"""What is replaced in OpenPCDet's `pcdet.ops`, which orders arguments its own way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._ops.boxes_overlap_bev.spec import IOU
from onnx_bev.torch._binding.apply import require
from onnx_bev.torch._detectors.cameras.lifting import bev_pool
from onnx_bev.torch._functions.inside import first_box, is_inside
from onnx_bev.torch._functions.neighbours import (
    frame_starts,
    gather_points,
    stack_knn,
    three_interpolate,
    three_nn,
)
from onnx_bev.torch._functions.nms import best_first, nms3d
from onnx_bev.torch._functions.overlaps import (
    aligned_iou3d,
    boxes_iou3d,
    boxes_overlap_bev,
    overlap,
)
from onnx_bev.torch._functions.points import ball_query, furthest_point_sample, grouping_operation
from onnx_bev.torch._functions.rois import Convention, pool_points, pool_voxels
from onnx_bev.torch._functions.scatter import earlier_in_group
from onnx_bev.torch._functions.stacked_sampling import stack_farthest_point_sample
from onnx_bev.torch._functions.voxel_query import voxel_query
from onnx_bev.torch._projects.openpcdet import vector_pool

_MARGIN, _CPU_MARGIN = 1e-5, 1e-2
"""How far beyond its sides a box reaches, in OpenPCDet's GPU code and in its CPU code."""
_BOXES = Convention(z_is_bottom=False, margin=_MARGIN)


def _batched_ball_query(radius: float, nsample: int, xyz: Tensor, centers: Tensor) -> Tensor:
    return ball_query(0, radius, nsample, xyz, centers)


def _ball_query(
    radius: float, nsample: int, xyz: Tensor, counts: Tensor, centers: Tensor, center_counts: Tensor
) -> tuple[Tensor, Tensor]:
    """An empty ball is all zeros there, and a mask says which are."""
    idx = ball_query(0, radius, nsample, xyz, centers, counts, center_counts)
    return idx * (idx > 0), idx[:, 0] < 0


def _grouping(features: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor) -> Tensor:
    return grouping_operation(features, idx, counts, idx_counts)


def _three_nn(
    targets: Tensor, target_counts: Tensor, sources: Tensor, source_counts: Tensor
) -> tuple[Tensor, Tensor]:
    """Its indices count through all of `sources`, where ours start again in each item."""
    idx, dist2 = stack_knn(3, sources, targets, source_counts, target_counts)
    first_source = frame_starts(targets, target_counts, source_counts)
    return dist2.sqrt().to(targets.dtype), (idx * (idx > 0) + first_source).int()


def _three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return (features[idx.long()] * weight[:, :, None]).sum(1)


def _nms_gpu(
    boxes: Tensor, scores: Tensor, thresh: float, pre_maxsize: int | None = None, **kwargs: Any
) -> tuple[Tensor, None]:
    order = best_first(scores, pre_maxsize)
    return order[nms3d(boxes[order], scores[order], thresh)], None


def _points_in_boxes_gpu(points: Tensor, boxes: Tensor) -> Tensor:
    return first_box(points, boxes, _MARGIN)


def _points_in_boxes_cpu(boxes: Tensor, points: Tensor, point_indices: Tensor) -> None:
    point_indices[:] = is_inside(points, boxes[:, None], _CPU_MARGIN).int()


def _roiaware_pool3d(
    rois: Tensor, pts: Tensor, pts_feature: Tensor, out_size: Any, limit: int, pool_method: str
) -> Tensor:
    kind = {"max": "max", "avg": "mean"}[pool_method]
    return pool_voxels(rois, pts, pts_feature, out_size, limit, kind, _BOXES)


def _roipoint_pool3d(
    points: Tensor,
    point_features: Tensor,
    boxes3d: Tensor,
    pool_extra_width: float | Sequence[float],
    num_sampled_points: int = 512,
) -> tuple[Tensor, Tensor]:
    require("RoIPointPool3d", "boxes3d", boxes3d, "B", "T", 7)
    sizes = boxes3d[..., 3:6] + boxes3d.new_tensor(pool_extra_width)
    enlarged = torch.cat([boxes3d[..., :3], sizes, boxes3d[..., 6:]], 2)
    return pool_points(points, point_features, enlarged, num_sampled_points, _BOXES)


def _boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    return overlap(boxes_a, boxes_b, IOU)


def _boxes_aligned_iou3d_gpu(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    return aligned_iou3d(boxes_a, boxes_b)[:, None]


def _ingroup_inds(group_inds: Tensor) -> Tensor:
    """DSVT numbers a window's voxels with it. Upstream's threads take them in any order."""
    require("ingroup_inds", "group_inds", group_inds, "N")
    if group_inds.is_floating_point():
        raise InputError(f"ingroup_inds: 'group_inds' is {group_inds.dtype}, expected integers")
    return earlier_in_group(group_inds).to(group_inds.dtype)


def _filling(function: Callable[..., Tensor]) -> Callable[..., None]:
    """The extension's form of a function of two sets of boxes, which is given its output."""

    def fill(boxes_a: Tensor, boxes_b: Tensor, out: Tensor) -> None:
        out[:] = function(boxes_a, boxes_b)

    return fill


EXTENSIONS: dict[str, dict[str, Any]] = {
    f"pcdet.ops.{name}": {}
    for name in (
        "bev_pool.bev_pool_ext",
        "ingroup_inds.ingroup_inds_cuda",
        "iou3d_nms.iou3d_nms_cuda",
        "pointnet2.pointnet2_batch.pointnet2_batch_cuda",
        "pointnet2.pointnet2_stack.pointnet2_stack_cuda",
        "roiaware_pool3d.roiaware_pool3d_cuda",
        "roipoint_pool3d.roipoint_pool3d_cuda",
    )
}
EXTENSIONS["pcdet.ops.iou3d_nms.iou3d_nms_cuda"].update(
    boxes_iou_bev_cpu=_filling(_boxes_iou_bev),
    boxes_overlap_bev_gpu=_filling(boxes_overlap_bev),
)
EXTENSIONS["pcdet.ops.roiaware_pool3d.roiaware_pool3d_cuda"].update(
    points_in_boxes_cpu=_points_in_boxes_cpu
)

REPLACEMENTS: dict[str, dict[str, Any]] = {
    "pcdet.ops.bev_pool.bev_pool": {"bev_pool": bev_pool},
    "pcdet.ops.ingroup_inds.ingroup_inds_op": {"IngroupIndicesFunction": _ingroup_inds},
    "pcdet.ops.iou3d_nms.iou3d_nms_utils": {
        "nms_gpu": _nms_gpu,
        "boxes_aligned_iou3d_gpu": _boxes_aligned_iou3d_gpu,
        "boxes_iou3d_gpu": boxes_iou3d,
        "boxes_iou_bev": _boxes_iou_bev,
        "paired_boxes_iou3d_gpu": aligned_iou3d,
    },
    "pcdet.ops.pointnet2.pointnet2_stack.voxel_query_utils": {"VoxelQuery": voxel_query},
    "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_utils": {
        "BallQuery": _batched_ball_query,
        "FarthestPointSampling": furthest_point_sample,
        "GatherOperation": gather_points,
        "GroupingOperation": grouping_operation,
        "ThreeInterpolate": three_interpolate,
        "ThreeNN": three_nn,
    },
    "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_utils": {
        "BallQuery": _ball_query,
        "FarthestPointSampling": furthest_point_sample,
        "GroupingOperation": _grouping,
        "StackFarthestPointSampling": stack_farthest_point_sample,
        "ThreeInterpolate": _three_interpolate,
        "ThreeNN": _three_nn,
        "ThreeNNForVectorPoolByTwoStep": vector_pool.three_nn,
        "VectorPoolWithVoxelQuery": vector_pool.pool,
    },
    "pcdet.ops.roiaware_pool3d.roiaware_pool3d_utils": {
        "points_in_boxes_gpu": _points_in_boxes_gpu,
        "RoIAwarePool3dFunction": _roiaware_pool3d,
    },
    "pcdet.ops.roipoint_pool3d.roipoint_pool3d_utils": {"RoIPointPool3dFunction": _roipoint_pool3d},
}
