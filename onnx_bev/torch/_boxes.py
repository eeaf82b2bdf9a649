"""CenterPoint targets as DrivingSDK calls them, and NMS as MMCV does."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._ops.draw_gaussian_to_heatmap.spec import DRAW_GAUSSIAN_TO_HEATMAP
from onnx_bev._ops.gaussian.spec import GAUSSIAN
from onnx_bev._ops.rotated_box_nms.spec import ROTATED_BOX_NMS
from onnx_bev.torch._apply import apply, require


def npu_gaussian(
    boxes: Tensor,
    out_size_factor: int,
    gaussian_overlap: float,
    min_radius: int,
    voxel_size_x: float,
    voxel_size_y: float,
    pc_range_x: float,
    pc_range_y: float,
    feature_map_size_x: int,
    feature_map_size_y: int,
    norm_bbox: bool = True,
    with_velocity: bool = True,
    flip_angle: bool = False,
    max_objs: int = 500,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """DrivingSDK's `npu_gaussian`: encode `boxes` `[N, K]` as CenterPoint targets.

    As upstream, `with_velocity` has no effect: every column after the yaw is kept.

    Returns:
        With `n = min(N, max_objs)`: `center_int` `[n, 2]`, `radius` `[n]`, `mask` `[max_objs]`, int64 `ind`
        `[max_objs]` and `anno_box` `[max_objs, K + 1]`.
    """
    require("npu_gaussian", "boxes", boxes, "N", "K")
    center_int, radius, mask, ind, targets = apply(
        GAUSSIAN,
        boxes.detach().t(),
        feature_map_stride=out_size_factor,
        gaussian_overlap=gaussian_overlap,
        min_radius=min_radius,
        num_max_objs=max_objs,
        voxel_size_x=voxel_size_x,
        voxel_size_y=voxel_size_y,
        pc_range_x=pc_range_x,
        pc_range_y=pc_range_y,
        feature_map_size_x=feature_map_size_x,
        feature_map_size_y=feature_map_size_y,
        norm_bbox=norm_bbox,
        flip_angle=flip_angle,
    )
    return center_int.t().contiguous(), radius, mask, ind.long(), targets.t().contiguous()


def npu_draw_gaussian_to_heatmap(
    mask: Tensor,
    cur_class_id: Tensor,
    center_int: Tensor,
    radius: Tensor,
    feature_map_size_x: int,
    feature_map_size_y: int,
    num_classes: int,
) -> Tensor:
    """DrivingSDK's `npu_draw_gaussian_to_heatmap`: a `[num_classes, y, x]` heatmap. Class ids start at 1.

    As upstream, `center_int` is `[2, n]`: the transpose of what `npu_gaussian` returns.
    """
    return apply(
        DRAW_GAUSSIAN_TO_HEATMAP,
        mask if mask.dtype == torch.uint8 else mask.bool(),
        cur_class_id,
        center_int,
        radius,
        num_classes=num_classes,
        feature_map_size_x=feature_map_size_x,
        feature_map_size_y=feature_map_size_y,
    )


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """MMCV's `nms3d`: the indices, best first, of the `boxes` `[N, 7]` that survive suppression in the x-y plane."""
    return apply(ROTATED_BOX_NMS, boxes, scores, iou_threshold=iou_threshold)
