"""What is replaced in MMDetection3D's own code for voxels. Its other operators are MMCV's."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from onnx_bev.torch._functions.points import voxelization
from onnx_bev.torch._functions.pooling import bev_pool_v2
from onnx_bev.torch._functions.scatter import (
    dynamic_scatter,
    reduce_by_voxel,
    voxel_of_each,
    with_zeros_in_front,
)
from onnx_bev.torch._projects.mmcv.operators import scatter_all_frames


def _dynamic_scatter_3d(
    feats: Tensor, coors: Tensor, reduce_type: str = "max", return_map: bool = False
) -> tuple[Tensor, ...]:
    if return_map:
        return reduce_by_voxel(feats, coors, reduce_type)[:3]
    return dynamic_scatter(feats, coors, reduce_type)


def _voxel_to_points(
    encoder: Any, pts_coors: Tensor, voxel_mean: Tensor, voxel_coors: Tensor
) -> Tensor:
    """Each point's row of `voxel_mean`, which DynamicScatter made from these `pts_coors`.

    The encoders look it up on a canvas of the whole grid, which takes 720 MB for KITTI's and does
    not export. A dropped point reads an arbitrary cell there, and gets zeros here.
    """
    voxel_of_point = voxel_of_each(pts_coors)
    return with_zeros_in_front(voxel_mean)[voxel_of_point + 1]


# BEVDet adds this one, and its kin have copies.
EXTENSIONS: dict[str, dict[str, Any]] = {"mmdet3d.ops.bev_pool_v2.bev_pool_v2_ext": {}}

REPLACEMENTS: dict[str, dict[str, Any]] = {
    "mmdet3d.ops.bev_pool_v2.bev_pool": {"bev_pool_v2": bev_pool_v2},
    "mmdet3d.models.data_preprocessors.voxelize": {
        "_DynamicScatter": _dynamic_scatter_3d,
        "_Voxelization": voxelization,
        "DynamicScatter3D.forward": scatter_all_frames,
    },
    "mmdet3d.models.voxel_encoders.pillar_encoder": {
        "DynamicPillarFeatureNet.map_voxel_center_to_point": _voxel_to_points
    },
    "mmdet3d.models.voxel_encoders.voxel_encoder": {
        "DynamicVFE.map_voxel_center_to_point": _voxel_to_points
    },
}
