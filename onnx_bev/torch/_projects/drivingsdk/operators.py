"""DrivingSDK's functions that are our operators with other arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._ops.boxes_overlap_bev import spec
from onnx_bev.torch._binding.apply import require
from onnx_bev.torch._functions import attention, nms, overlaps, points, pooling
from onnx_bev.torch._functions import boxes as targets
from onnx_bev.torch._functions.inside import first_box, from_bottom, is_inside
from onnx_bev.torch._functions.rois import Convention, pool_points, pool_voxels
from onnx_bev.torch._projects.mmcv import deform_conv

_ROI_BOXES = Convention(z_is_bottom=True, margin=0)
_SIDES_ARE_INSIDE = 1e-30
"""A margin that turns the operator's `<` into `<=`, and takes in nothing more."""


def _chosen(function: str, name: str, value: Any, choices: dict[Any, Any]) -> Any:
    if value not in choices:
        expected = " or ".join(map(repr, choices))
        raise InputError(f"{function}: {name!r} is {value!r}, expected {expected}")
    return choices[value]


def voxelization(
    cloud: Tensor,
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int = -1,
    max_voxels: int = -1,
    deterministic: bool = True,
    layout: str = "XYZ",
) -> Any:
    """The number of voxels, their points, their cells in `layout`, and their numbers of points.

    With a limit of -1 it gives only each point's cell. As upstream, that is z, y, x in any layout.
    """
    if max_points == -1 or max_voxels == -1:
        return points.voxelization(cloud, voxel_size, _whole_cells(voxel_size, coors_range), -1)
    is_flipped = _chosen("voxelization", "layout", layout, {"XYZ": True, "ZYX": False})
    voxels, cells, counts = points.voxelization(
        cloud, voxel_size, coors_range, max_points, max_voxels
    )
    return voxels.shape[0], voxels, cells.flip(1) if is_flipped else cells, counts


def _whole_cells(voxel_size: Sequence[float], coors_range: Sequence[float]) -> Sequence[float]:
    """The dynamic form counts cells with Python's `round`, which makes 2 of 2.5."""
    sizes, bounds = [float(size) for size in voxel_size], [float(end) for end in coors_range]
    are_usable = all(map(math.isfinite, sizes + bounds)) and 0 not in sizes
    if (len(sizes), len(bounds)) != (3, 6) or not are_usable:
        return bounds  # for the operator to refuse by name
    axes = zip(bounds[:3], bounds[3:], sizes, strict=True)
    return bounds[:3] + [least + round((end - least) / size) * size for least, end, size in axes]


def furthest_point_sampling(point_xyz: Tensor, num_points: int) -> Tensor:
    return points.furthest_point_sample(point_xyz, num_points)


def bev_pool(feat: Tensor, geom_feat: Tensor, B: int, D: int, H: int, W: int) -> Tensor:
    return pooling.bev_pool(feat, geom_feat, B, D, H, W)


def npu_voxel_pooling_train(geom_xyz: Tensor, input_features: Tensor, voxel_num: Any) -> Tensor:
    """BEVDepth's pooling: `[B, C, y, x]` sums over all heights, of the points on the grid."""
    columns, rows, levels = (int(size) for size in voxel_num)
    batch, channels = geom_xyz.shape[0], input_features.shape[-1]
    cells = geom_xyz.long().reshape(batch, -1, 3)
    is_on_grid = ((cells >= 0) & (cells < cells.new_tensor([columns, rows, levels]))).all(2)
    frame, point = is_on_grid.nonzero().unbind(1)
    x, y, _ = cells[frame, point].unbind(1)
    features = input_features.reshape(batch, -1, channels)[frame, point]
    coordinates = torch.stack([y, x, torch.zeros_like(x), frame], 1)
    return pooling.bev_pool(features, coordinates, batch, 1, rows, columns)[:, :, 0]


def npu_multi_scale_deformable_attn_function(
    value: Tensor, shape: Tensor, offset: Tensor, locations: Tensor, weight: Tensor
) -> Tensor:
    return attention.multi_scale_deformable_attn(value, shape, offset, locations, weight)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """As upstream, `bias` has no effect."""
    window = (stride, padding, dilation)
    return deform_conv.deform_conv2d(x, offset, weight, *window, groups, deformable_groups)


def modulated_deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """As upstream, `bias` has no effect."""
    layer = (stride, padding, dilation, groups, deformable_groups)
    return deform_conv.modulated_deform_conv2d(x, offset, mask, weight, None, *layer)


def npu_assign_target_of_single_head(
    boxes: Tensor,
    cur_class_id: Tensor,
    num_classes: int,
    out_size_factor: int,
    gaussian_overlap: float,
    min_radius: int,
    voxel_size: Sequence[float],
    pc_range: Sequence[float],
    feature_map_size: Sequence[int],
    norm_bbox: bool = True,
    with_velocity: bool = True,
    flip_angle: bool = False,
    max_objs: int = 500,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """CenterPoint's `heatmap`, `anno_box`, `ind` and `mask`."""
    columns, rows = feature_map_size[0], feature_map_size[1]
    grid = (voxel_size[0], voxel_size[1], pc_range[0], pc_range[1], columns, rows)
    options = (norm_bbox, with_velocity, flip_angle, max_objs)
    centres, radius, mask, ind, anno_box = targets.npu_gaussian(
        boxes, out_size_factor, gaussian_overlap, min_radius, *grid, *options
    )
    heatmap = targets.npu_draw_gaussian_to_heatmap(
        mask, cur_class_id, centres.t(), radius, columns, rows, num_classes
    )
    return heatmap, anno_box, ind, mask


def points_in_box(boxes: Tensor, pt: Tensor) -> Tensor:
    """Each point's first box, or -1. Here a box's z is its middle, and its sides are inside."""
    return first_box(pt, boxes, _SIDES_ARE_INSIDE)


def points_in_boxes_all(boxes: Tensor, pts: Tensor) -> Tensor:
    """`[B, points, boxes]`, 1 where a point is inside. A box's z is its bottom."""
    require("points_in_boxes_all", "boxes", boxes, "B", "T", 7)
    require("points_in_boxes_all", "pts", pts, boxes.shape[0], "N", 3)
    return is_inside(pts[:, :, None], from_bottom(boxes)[:, None], 0).int()


def roiaware_pool3d(
    rois: Tensor, pts: Tensor, pts_feature: Tensor, out_size: Any, max_pts_per_voxel: int, mode: int
) -> Tensor:
    kind = _chosen("roiaware_pool3d", "mode", mode, {0: "max", 1: "mean"})
    return pool_voxels(rois, pts, pts_feature, out_size, max_pts_per_voxel, kind, _ROI_BOXES)


def roipoint_pool3d(
    num_sampled_points: int, xyz: Tensor, point_features: Tensor, boxes3d: Tensor
) -> tuple[Tensor, Tensor]:
    return pool_points(xyz, point_features, boxes3d, num_sampled_points, _ROI_BOXES)


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """`nms3d` of the boxes without their yaw."""
    require("nms3d_normal", "boxes", boxes, "N", 7)
    upright = torch.cat([boxes[:, :6], torch.zeros_like(boxes[:, 6:])], 1)
    return nms.nms3d(upright, scores, iou_threshold)


def _from_corners(boxes: Tensor) -> Tensor:
    """x1, y1, x2, y2 and an angle, as the centre, the sizes and that angle."""
    least, greatest = boxes[..., :2], boxes[..., 2:4]
    return torch.cat([(least + greatest) / 2, greatest - least, boxes[..., 4:]], -1)


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """The shared areas. A box of five columns is two corners, and an angle from y towards x."""
    if boxes_a.shape[-1] != 5:
        return overlaps.overlap(boxes_a, boxes_b)
    rectangles = _from_corners(boxes_a), _from_corners(boxes_b)
    return overlaps.overlap(*rectangles, format_flag=spec.FIVE_COLUMNS, clockwise=False)


def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    return overlaps.overlap(boxes_a, boxes_b, spec.IOU)


def box_iou_rotated(
    boxes_a: Tensor,
    boxes_b: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    return overlaps.box_iou_rotated(boxes_a, boxes_b, mode, aligned, clockwise)


def npu_rotated_iou(
    boxes: Tensor,
    query_boxes: Tensor,
    trans: bool = False,
    mode: int = 0,
    is_cross: bool = True,
    v_threshold: float = 0.0,
    e_threshold: float = 0.0,
) -> Tensor:
    """The IoU, or with `mode` 1 the share of the first box. Ours needs no thresholds."""
    mode_flag = _chosen("npu_rotated_iou", "mode", mode, {0: spec.IOU, 1: spec.SHARE_OF_A})
    return _in_batches("npu_rotated_iou", boxes, query_boxes, trans, mode_flag, is_cross)


def npu_rotated_overlaps(boxes: Tensor, query_boxes: Tensor, trans: bool = False) -> Tensor:
    return _in_batches("npu_rotated_overlaps", boxes, query_boxes, trans, spec.AREA, is_cross=True)


def _in_batches(
    function: str, boxes: Tensor, queries: Tensor, by_corners: bool, mode_flag: int, is_cross: bool
) -> Tensor:
    """`[B, N, K]` for `[B, N, 5]` and `[B, K, 5]`, or else `[B, N]`. The angles are in degrees."""
    require(function, "boxes", boxes, "B", "N", 5)
    require(
        function, "query_boxes", queries, boxes.shape[0], "K" if is_cross else boxes.shape[1], 5
    )
    first, second = (_rectangles(item, by_corners) for item in (boxes, queries))
    if is_cross:  # as a list of pairs, so that a file takes any number of frames
        first, second = torch.broadcast_tensors(first[:, :, None], second[:, None])
    pairs = first.flatten(0, -2), second.flatten(0, -2)
    results = overlaps.overlap(*pairs, mode_flag, aligned=True, format_flag=spec.FIVE_COLUMNS)
    return results.reshape(first.shape[:-1]).to(boxes.dtype)


def _rectangles(boxes: Tensor, by_corners: bool) -> Tensor:
    boxes = _from_corners(boxes.float()) if by_corners else boxes.float()
    return boxes * boxes.new_tensor([1, 1, 1, 1, math.pi / 180])
