"""Which points are in which boxes. A box's z is its middle here, unless a function says so."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._ops.points_in_box.spec import POINTS_IN_BOX
from onnx_bev.torch._binding.apply import apply, require

__all__ = ["points_in_boxes_part"]


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """MMCV's `points_in_boxes_part`: find the first box that holds each point.

    It exports as PointsInBox.

    Args:
        points: `[B, N, 3]`.
        boxes: `[B, T, 7]`: x, y, the z of the bottom, dx, dy, dz and yaw. The top and bottom faces
            are inside, and the sides are not.

    Returns:
        int32 `[B, N]`, with -1 for a point in no box.

    Raises:
        InputError: A box is not finite, or a shape is wrong.
    """
    require("points_in_boxes_part", "boxes", boxes, "B", "T", 7)
    return first_box(points, from_bottom(boxes), margin=0)


def from_bottom(boxes: Tensor) -> Tensor:
    """Boxes whose z is their bottom, as MMCV's is, with it moved to their middle."""
    boxes = boxes.float()
    middle = boxes[..., 2:3] + boxes[..., 5:6] / 2
    return torch.cat([boxes[..., :2], middle, boxes[..., 3:]], -1)


def first_box(points: Tensor, boxes: Tensor, margin: float) -> Tensor:
    require("points in boxes", "boxes", boxes, "B", "T", 7)
    return apply(POINTS_IN_BOX, boxes.detach().transpose(1, 2), points.detach(), margin=margin)


def in_box_frames(points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """How far points `[..., 3]` lie along, across and above the middles of boxes `[..., 7]`.

    The two broadcast. This and `is_inside` round as PointsInBox does, so the three agree.
    """
    points, boxes = points.detach().float(), boxes.detach().float()
    x, y, z = (points[..., axis] - boxes[..., axis] for axis in range(3))
    yaw = boxes[..., 6].double()
    half_sin = (yaw / 2).sin()  # older onnxruntimes have no float64 Cos
    cos, sin = (1 - 2 * half_sin * half_sin).float(), yaw.sin().float()
    return x * cos + y * sin, y * cos - x * sin, z


def is_inside(points: Tensor, boxes: Tensor, margin: float) -> Tensor:
    """PointsInBox's test in standard nodes, for points `[..., 3]` and boxes `[..., 7]`."""
    along, across, above = in_box_frames(points, boxes)
    half_x, half_y, half_z = (boxes[..., 3 + axis].detach().float() / 2 for axis in range(3))
    is_within_sides = (along.abs() - half_x < margin) & (across.abs() - half_y < margin)
    return is_within_sides & (above.abs() <= half_z)
