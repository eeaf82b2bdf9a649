"""What changes in OpenPCDet's functions while a detector is exported; see `patches`."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from onnx_bev.torch._adapt.patches import Branch, Expression, Function, Patch
from onnx_bev.torch._detectors.sampling import repeated_to_fill
from onnx_bev.torch._functions.stacked_sampling import stack_farthest_point_sample

_PER_SITE = ("indices", "rot_cos", "rot_sin", "center", "center_z", "dim", "vel", "iou")
_LEAST_CELLS = 3


def with_enough_sites(decode: Function) -> Function:
    """VoxelNeXt's decoder, given K more sites whose scores of -1 pass no threshold."""

    def decode_padded(*, obj: Tensor, K: int, **arguments: Any) -> Any:
        for name in _PER_SITE:
            if arguments.get(name) is not None:
                arguments[name] = functional.pad(arguments[name], (0, 0, 0, K))
        return decode(obj=functional.pad(obj, (0, 0, 0, K), value=-1), K=K, **arguments)

    return decode_padded


def sample_one_map(grid_sample: Function, features: Tensor, grids: Tensor) -> Tensor:
    """Sample one map `[C, H, W]` with every proposal's grid, by stacking the grids into one."""
    proposals, rows, columns, _ = grids.shape
    stacked = grid_sample(features[None], grids.reshape(1, -1, columns, 2))
    return stacked.reshape(-1, proposals, rows, columns).transpose(0, 1).contiguous()


def or_else_the_first(is_near: Tensor) -> Tensor:
    """A mask as it is, or one of the first point alone if it has no point."""
    is_first = torch.arange(is_near.shape[0]) == 0
    return is_near | (is_first & (is_near.sum() == 0))


def sample_by_sectors(points: Tensor, num_sampled_points: int, num_sectors: int) -> Tensor:
    """Furthest point sampling in which each sector around the sensor gets its share."""
    angles = torch.atan2(points[:, 1], points[:, 0]) + math.pi
    sectors = (angles / (2 * math.pi / num_sectors)).floor().clamp(min=0)
    # A point straight behind is in no sector. If all are, upstream samples them all.
    sectors = sectors * ((sectors < num_sectors).sum() > 0)
    is_member = sectors == torch.arange(num_sectors)[:, None]
    in_order, counts = points[is_member.nonzero()[:, 1]], is_member.sum(1)
    shares = (counts.double() / points.shape[0] * num_sampled_points).ceil().long()
    picked = stack_farthest_point_sample(in_order, counts, torch.minimum(counts, shares))
    return in_order[picked.long()]


def occupied_or_first_cells(sums: Tensor) -> Tensor:
    """The nonzero cells of `[proposals, X, Y, Z]`, or each proposal's first if under three are."""
    is_occupied = sums != 0
    cells = torch.arange(is_occupied[0].numel()).reshape(is_occupied.shape[1:])
    are_few = is_occupied.sum() < _LEAST_CELLS
    return ((is_occupied & ~are_few) | ((cells == 0) & are_few)).nonzero()


_UTILS, _BACKBONES = "pcdet.models.model_utils", "pcdet.models.backbones_3d"
_NMS, _PILLARS = f"{_UTILS}.model_nms_utils", f"{_BACKBONES}.vfe.pillar_vfe"
_KEYPOINTS = f"{_BACKBONES}.pfe.voxel_set_abstraction"
_SCATTER = "pcdet.models.backbones_2d.map_to_bev.pointpillar_scatter"
# A file takes one frame, whose number is 0.
_ONE_FRAME = Expression("coords[:, 0].max().int().item() + 1", "1")

PATCHES = [
    # NMS of no boxes keeps none, which is the result of skipping it.
    Patch(f"{_NMS}:class_agnostic_nms", Branch("box_scores.shape[0] > 0", taken=True)),
    Patch(f"{_NMS}:class_specific_nms", Branch("curr_box_scores.shape[0] > 0", taken=True)),
    Patch(f"{_NMS}:multi_classes_nms", Branch("box_scores.shape[0] > 0", taken=True)),
    Patch(f"{_SCATTER}:PointPillarScatter.forward", _ONE_FRAME),
    Patch(f"{_SCATTER}:PointPillarScatter3d.forward", _ONE_FRAME),
    # The features are [pillars, 1, C]. With one pillar, upstream drops that axis too, and fails.
    Patch(
        f"{_PILLARS}:PillarVFE.forward",
        Expression("features.squeeze()", "features.squeeze(1)"),
        for_few_points=True,
    ),
    # Upstream gives many pillars to its linear layer in parts, which changes no result.
    Patch(
        f"{_PILLARS}:PFNLayer.forward",
        Branch("inputs.shape[0] > self.part", taken=False, skipping="ead06651"),
    ),
    # With fewer points than keypoints, upstream repeats its picks. Here every frame takes that
    # step, which changes nothing if there are enough.
    Patch(
        f"{_KEYPOINTS}:VoxelSetAbstraction.get_sampled_points",
        Branch(
            "sampled_points.shape[1] < self.model_cfg.NUM_KEYPOINTS",
            taken=False,
            skipping="18e66cfb",
        ),
        Expression(
            "sampled_points[0][cur_pt_idxs[0]]",
            "sampled_points[0][repeated_to_fill(cur_pt_idxs[0], sampled_points.shape[1])]",
            using=repeated_to_fill,
        ),
    ),
    # Upstream measures many points in parts, which changes no result. If no point is near a
    # proposal it returns the first, but an empty mask, and then fails to pool. Here the mask has
    # that point too.
    Patch(
        f"{_KEYPOINTS}:sample_points_with_roi",
        Branch("points.shape[0] < num_max_points_of_part", taken=True, skipping="7acd390a"),
        Expression(
            "points[:1] if point_mask.sum() == 0 else points[point_mask, :]",
            "points[(point_mask := or_else_the_first(point_mask))]",
            using=or_else_the_first,
        ),
        for_few_points=True,
    ),
    # Upstream counts each sector's points in Python, and skips it unless `cur_num_points > 0`.
    # Here an empty sector gets a share of no samples.
    Patch(f"{_KEYPOINTS}:sector_fps", replace=sample_by_sectors, replacing="060a0356"),
    # `scores.view(batch_size, K)` fails if the frame has fewer than K sites.
    Patch(
        f"{_UTILS}.centernet_utils:decode_bbox_from_voxels_nuscenes",
        wrap=with_enough_sites,
        for_few_points=True,
    ),
    # The map is expanded once for each proposal, which in a file is a copy of gigabytes.
    Patch(
        "pcdet.models.roi_heads.second_head:SECONDHead.roi_grid_pool",
        Expression(
            "self.grid_sample(spatial_features_2d[b_id].unsqueeze(0)"
            ".expand(rois.size(1), spatial_features_2d.size(1), height, width), grid)",
            "sample_one_map(self.grid_sample, spatial_features_2d[b_id], grid)",
            using=sample_one_map,
        ),
    ),
    # With under three occupied cells, upstream takes each proposal's first. Here a mask does that.
    Patch(
        "pcdet.models.roi_heads.partA2_head:PartA2FCHead.forward",
        Branch("sparse_idx.shape[0] < 3", taken=False, skipping="0dc2db93"),
        Expression(
            "pooled_part_features.sum(dim=-1).nonzero()",
            "occupied_or_first_cells(pooled_part_features.sum(dim=-1))",
            using=occupied_or_first_cells,
        ),
    ),
]
