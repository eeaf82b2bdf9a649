"""What changes in OpenPCDet while a detector is exported; see `replacing`."""

from __future__ import annotations

import math
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

from onnx_bev.torch._detectors.replacing import (
    Function,
    Piece,
    always,
    answering,
    for_any_number_of_rows,
    keeping_counts,
    never,
    picking_in_a_circle,
    without_checkpoint,
)
from onnx_bev.torch._exporting.modes import Call
from onnx_bev.torch._stacked_sampling import stack_farthest_point_sample

_PER_SITE = ("indices", "rot_cos", "rot_sin", "center", "center_z", "dim", "vel", "iou")
_LEAST_CELLS = 3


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


def near_the_proposals(sample: Function) -> Function:
    """PV-RCNN++ keeps the points near a proposal, or else the first. It takes many in parts.

    Here the mask has that first point too, since upstream fails to pool the features of none.
    """

    def replaced(rois: Tensor, points: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        _, is_near = for_any_number_of_rows(always("lt")(sample))(rois, points, *args, **kwargs)
        is_first = torch.arange(points.shape[0]) == 0
        is_kept = is_near | (is_first & (is_near.sum() == 0))
        return points[is_kept], is_kept

    return replaced


def sampling_by_sectors(points: Tensor, num_sampled_points: int, num_sectors: int) -> Tensor:
    """`sector_fps`, which counts in Python. Each sector gets its share of the samples."""
    angles = torch.atan2(points[:, 1], points[:, 0]) + math.pi
    sectors = (angles / (2 * math.pi / num_sectors)).floor().clamp(min=0)
    # A point straight behind is in no sector. If all are, upstream samples them all.
    sectors = sectors * ((sectors < num_sectors).sum() > 0)
    is_member = sectors == torch.arange(num_sectors)[:, None]
    in_order, counts = points[is_member.nonzero()[:, 1]], is_member.sum(1)
    shares = (counts.double() / points.shape[0] * num_sampled_points).ceil().long()
    picked = stack_farthest_point_sample(in_order, counts, torch.minimum(counts, shares))
    return in_order[picked.long()]


def _some_cells(call: Call) -> Tensor | None:
    if call.name != "nonzero" or call.args[0].dim() != 4:
        return None
    is_occupied = call.args[0] != 0
    cells = torch.arange(is_occupied[0].numel()).reshape(is_occupied.shape[1:])
    are_few = is_occupied.sum() < _LEAST_CELLS
    return ((is_occupied & ~are_few) | ((cells == 0) & are_few)).nonzero()


def with_some_cells(forward: Function) -> Function:
    """If its proposals hold hardly any occupied cells, Part-A2 takes the first cell of each."""
    return answering(_some_cells)(never("lt")(forward))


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
    f"{_KEYPOINTS}:sample_points_with_roi": near_the_proposals,
    f"{_KEYPOINTS}:sector_fps": lambda original: sampling_by_sectors,
    f"{_STACKED}:farthest_point_sample": picking_in_a_circle,
    "pcdet.models.model_utils.centernet_utils:decode_bbox_from_voxels_nuscenes": with_enough_sites,
    "pcdet.models.roi_heads.second_head:SECONDHead.roi_grid_pool": sampling_one_map,
    "pcdet.models.roi_heads.partA2_head:PartA2FCHead.forward": with_some_cells,
    "pcdet.models.model_utils.dsvt_utils:get_continous_inds": keeping_counts,
    "torch.utils.checkpoint:checkpoint": without_checkpoint,
}
