"""What is replaced in OpenPCDet's `pcdet.ops`, which orders arguments its own way."""

from __future__ import annotations

import importlib.util
from typing import Any

from torch import Tensor

from onnx_bev.torch import _neighbours, _nms, _points, _pooling
from onnx_bev.torch._stacked_sampling import stack_farthest_point_sample
from onnx_bev.torch._standing_in import pcdet_groups, pcdet_vector_pool
from onnx_bev.torch._unsupported import unsupported_function
from onnx_bev.torch._voxel_query import voxel_query


def _batched_ball_query(radius: float, nsample: int, xyz: Tensor, centers: Tensor) -> Tensor:
    return _points.ball_query(0, radius, nsample, xyz, centers)


def _ball_query(
    radius: float, nsample: int, xyz: Tensor, counts: Tensor, centers: Tensor, center_counts: Tensor
) -> tuple[Tensor, Tensor]:
    """An empty ball is all zeros there, and a mask says which are."""
    idx = _points.ball_query(0, radius, nsample, xyz, centers, counts, center_counts)
    return idx * (idx > 0), idx[:, 0] < 0


def _grouping(features: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor) -> Tensor:
    return _points.grouping_operation(features, idx, counts, idx_counts)


def _three_nn(
    targets: Tensor, target_counts: Tensor, sources: Tensor, source_counts: Tensor
) -> tuple[Tensor, Tensor]:
    """Its indices count through all of `sources`, where ours start again in each item."""
    idx, dist2 = _neighbours.stack_knn(3, sources, targets, source_counts, target_counts)
    first_source = _neighbours.frame_starts(targets, target_counts, source_counts)
    return dist2.sqrt().to(targets.dtype), (idx * (idx > 0) + first_source).int()


def _three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return (features[idx.long()] * weight[:, :, None]).sum(1)


def _nms_gpu(
    boxes: Tensor, scores: Tensor, thresh: float, pre_maxsize: int | None = None, **kwargs: Any
) -> tuple[Tensor, None]:
    order = _nms.best_first(scores, pre_maxsize)
    return order[_nms.nms3d(boxes[order], scores[order], thresh)], None


def _lacking(*names: str) -> dict[str, Any]:
    """For functions that ask for a GPU before they reach the extension, which would refuse them."""
    return {name: unsupported_function(f"OpenPCDet's {name}") for name in names}


def made_up(name: str, is_found: bool) -> dict[str, Any] | None:
    """What to put into a module that cannot be had, or None to leave it alone."""
    if name == "pcdet.version" and not is_found:  # its installer writes this one
        return {"__version__": "0.6.0"}
    # This one compiles calls of other packages on import, so those cannot be made up for.
    if name == "pcdet.datasets.argo2.argo2_dataset" and not importlib.util.find_spec("av2"):
        return {}
    return None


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

REPLACEMENTS: dict[str, dict[str, Any]] = {
    "pcdet.ops.bev_pool.bev_pool": {"bev_pool": _pooling.bev_pool},
    "pcdet.ops.ingroup_inds.ingroup_inds_op": {"IngroupIndicesFunction": pcdet_groups.ingroup_inds},
    "pcdet.ops.iou3d_nms.iou3d_nms_utils": {
        "nms_gpu": _nms_gpu,
        **_lacking("boxes_iou_bev", "boxes_iou3d_gpu"),
        **_lacking("boxes_aligned_iou3d_gpu", "paired_boxes_iou3d_gpu"),
    },
    "pcdet.ops.pointnet2.pointnet2_stack.voxel_query_utils": {"VoxelQuery": voxel_query},
    "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_utils": {
        "BallQuery": _batched_ball_query,
        "FarthestPointSampling": _points.furthest_point_sample,
        "GatherOperation": _neighbours.gather_points,
        "GroupingOperation": _points.grouping_operation,
        "ThreeInterpolate": _neighbours.three_interpolate,
        "ThreeNN": _neighbours.three_nn,
    },
    "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_utils": {
        "BallQuery": _ball_query,
        "FarthestPointSampling": _points.furthest_point_sample,
        "GroupingOperation": _grouping,
        "StackFarthestPointSampling": stack_farthest_point_sample,
        "ThreeInterpolate": _three_interpolate,
        "ThreeNN": _three_nn,
        "ThreeNNForVectorPoolByTwoStep": pcdet_vector_pool.three_nn,
        "VectorPoolWithVoxelQuery": pcdet_vector_pool.pool,
    },
}
