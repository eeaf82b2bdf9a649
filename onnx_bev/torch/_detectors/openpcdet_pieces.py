"""What changes in OpenPCDet while a detector is exported; see `replacing`."""

from __future__ import annotations

from typing import Any
from unittest import mock

from torch import Tensor
from torch.nn import functional

from onnx_bev.torch._detectors.replacing import (
    Function,
    Piece,
    for_any_number_of_rows,
    never,
    picking_in_a_circle,
)

_PER_SITE = ("indices", "rot_cos", "rot_sin", "center", "center_z", "dim", "vel", "iou")


def with_enough_sites(decode: Function) -> Function:
    """VoxelNeXt takes its K best sites, and fails with fewer. So add K whose scores are -1."""

    def replaced(*, obj: Tensor, K: int, **arguments: Any) -> Any:
        for name in _PER_SITE:
            if arguments.get(name) is not None:
                arguments[name] = functional.pad(arguments[name], (0, 0, 0, K))
        return decode(obj=functional.pad(obj, (0, 0, 0, K), value=-1), K=K, **arguments)

    return replaced


def sampling_one_map(pool: Function) -> Function:
    """SECOND-IoU expands its map once for each proposal, which in a file is a copy of gigabytes."""

    def replaced(head: Any, batch: dict[str, Any]) -> Tensor:
        sample = head.grid_sample

        def sample_the_map(expanded: Tensor, grids: Tensor) -> Tensor:
            proposals, rows, columns, _ = grids.shape
            stacked = sample(batch["spatial_features_2d"], grids.reshape(1, -1, columns, 2))
            return stacked.reshape(-1, proposals, rows, columns).transpose(0, 1).contiguous()

        with mock.patch.object(head, "grid_sample", sample_the_map):
            return pool(head, batch)

    return replaced


_NMS = "pcdet.models.model_utils.model_nms_utils"
_PILLARS = "pcdet.models.backbones_3d.vfe.pillar_vfe"
_KEYPOINTS = "pcdet.models.backbones_3d.pfe.voxel_set_abstraction"
_STACKED = "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_utils"

PIECES: dict[str, Piece] = {
    f"{_NMS}:class_agnostic_nms": for_any_number_of_rows,
    f"{_NMS}:class_specific_nms": for_any_number_of_rows,
    f"{_NMS}:multi_classes_nms": for_any_number_of_rows,
    f"{_PILLARS}:PillarVFE.forward": for_any_number_of_rows,
    f"{_PILLARS}:PFNLayer.forward": never("gt"),  # it takes many pillars in parts
    f"{_KEYPOINTS}:VoxelSetAbstraction.get_sampled_points": never("lt"),  # the next sees to that
    f"{_STACKED}:farthest_point_sample": picking_in_a_circle,
    "pcdet.models.model_utils.centernet_utils:decode_bbox_from_voxels_nuscenes": with_enough_sites,
    "pcdet.models.roi_heads.second_head:SECONDHead.roi_grid_pool": sampling_one_map,
}
