"""CenterPoint targets as DrivingSDK calls them."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.draw_gaussian_to_heatmap.spec import DRAW_GAUSSIAN_TO_HEATMAP
from onnx_bev._ops.gaussian.spec import GAUSSIAN
from onnx_bev.torch._binding.apply import apply, require

__all__ = ["npu_draw_gaussian_to_heatmap", "npu_gaussian"]


@arguments_from(GAUSSIAN, out_size_factor="feature_map_stride", max_objs="num_max_objs")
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
    """DrivingSDK's `npu_gaussian`: encode boxes as CenterPoint's targets.

    It exports as Gaussian.

    Args:
        boxes: `[N, K]`: x, y, z, dx, dy, dz, yaw, then any extras.
        with_velocity: No effect, as upstream: every column after the yaw is kept.

    Returns:
        With `n = min(N, max_objs)`: `center_int` `[n, 2]`, `radius` `[n]`, `mask` `[max_objs]`,
        int64 `ind` `[max_objs]` and `anno_box` `[max_objs, K + 1]`.

    Raises:
        InputError: `boxes` has fewer than 7 columns, or an argument is out of its range.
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
    anno_box = targets.t().contiguous().to(boxes.dtype)
    return center_int.t().contiguous(), radius, mask, ind.long(), anno_box


@arguments_from(DRAW_GAUSSIAN_TO_HEATMAP)
def npu_draw_gaussian_to_heatmap(
    mask: Tensor,
    cur_class_id: Tensor,
    center_int: Tensor,
    radius: Tensor,
    feature_map_size_x: int,
    feature_map_size_y: int,
    num_classes: int,
) -> Tensor:
    """DrivingSDK's `npu_draw_gaussian_to_heatmap`: draw each box on its class's plane.

    It exports as DrawGaussianToHeatmap.

    Args:
        center_int: `[2, n]`. As upstream, that is the transpose of what `npu_gaussian` returns.

    Returns:
        The heatmap, `[num_classes, feature_map_size_y, feature_map_size_x]`.

    Raises:
        InputError: A drawn box has too high a class id or a negative radius, or a shape is wrong.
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
