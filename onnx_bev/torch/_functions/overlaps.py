"""How much boxes overlap. As upstream, the area that they share has no gradient."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._ops.boxes_overlap_bev import spec
from onnx_bev.torch._binding.apply import apply

__all__ = ["box_iou_rotated", "boxes_iou3d", "boxes_overlap_bev"]

_MODES = {"iou": spec.IOU, "iof": spec.SHARE_OF_A}
_LEAST_UNION = 1e-6


def overlap(
    boxes_a: Tensor,
    boxes_b: Tensor,
    mode_flag: int = spec.AREA,
    *,
    aligned: bool = False,
    format_flag: int = spec.SEVEN_COLUMNS,
    clockwise: bool = True,
) -> Tensor:
    result = apply(
        spec.BOXES_OVERLAP_BEV,
        boxes_a.detach(),
        boxes_b.detach(),
        format_flag=format_flag,
        clockwise=clockwise,
        mode_flag=mode_flag,
        aligned=aligned,
        margin=1e-5,
    )
    return result.to(boxes_a.dtype)


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    """MMCV's `box_iou_rotated`: the IoU of rotated rectangles.

    It exports as BoxesOverlapBev.

    Args:
        bboxes1: `[N, 5]`: the centre's x and y, the width, the height and the angle in radians.
        bboxes2: `[M, 5]`.
        mode: "iou", or "iof" for the shared area over that of the rectangle of `bboxes1`.
        aligned: Compare only row i with row i.
        clockwise: The angle turns from x towards y, which is clockwise in an image.

    Returns:
        `[N, M]`, or `[N]` if aligned.

    Raises:
        InputError: A rectangle is not finite, or a shape or the mode is wrong.
    """
    if mode not in _MODES:
        raise InputError(f"box_iou_rotated: 'mode' is {mode!r}, expected 'iou' or 'iof'")
    return overlap(
        bboxes1,
        bboxes2,
        _MODES[mode],
        aligned=aligned,
        format_flag=spec.FIVE_COLUMNS,
        clockwise=clockwise,
    )


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """MMCV's `boxes_overlap_bev`: the area that boxes share in the x-y plane.

    Ours is exact, where MMCV counts a corner up to 1 cm outside a box as inside.

    It exports as BoxesOverlapBev.

    Args:
        boxes_a: `[N, 7]`: x, y, z, dx, dy, dz and yaw.
        boxes_b: `[M, 7]`.

    Returns:
        `[N, M]`.

    Raises:
        InputError: A box is not finite, or a shape is wrong.
    """
    return overlap(boxes_a, boxes_b)


def boxes_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """MMCV's `boxes_iou3d`: the IoU of the boxes' volumes, from `boxes_overlap_bev`.

    It exports as BoxesOverlapBev.

    Args:
        boxes_a: `[N, 7]`: the middle's x, y and z, then dx, dy, dz and yaw.
        boxes_b: `[M, 7]`.

    Returns:
        `[N, M]`.

    Raises:
        InputError: A box is not finite, or a shape is wrong.
    """
    areas = overlap(boxes_a, boxes_b)
    return _iou3d(areas, boxes_a[:, None], boxes_b)


def aligned_iou3d(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """`[N]`: row i with row i."""
    return _iou3d(overlap(boxes_a, boxes_b, aligned=True), boxes_a, boxes_b)


def _iou3d(shared_area: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The boxes `[..., 7]` broadcast to the shape of their shared area."""
    top = torch.minimum(a[..., 2] + a[..., 5] / 2, b[..., 2] + b[..., 5] / 2)
    bottom = torch.maximum(a[..., 2] - a[..., 5] / 2, b[..., 2] - b[..., 5] / 2)
    shared = shared_area * (top - bottom).relu()
    volume_a, volume_b = (boxes[..., 3] * boxes[..., 4] * boxes[..., 5] for boxes in (a, b))
    return shared / (volume_a + volume_b - shared).clamp(min=_LEAST_UNION)
