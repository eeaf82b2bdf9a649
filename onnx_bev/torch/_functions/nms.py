"""Suppressing overlapping boxes. No step here looks at a value in Python, so all of it exports."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.rotated_box_nms.spec import ROTATED_BOX_NMS
from onnx_bev.torch._binding.apply import apply, is_eager, require

__all__ = ["multiclass_nms3d", "nms3d", "nms_rotated"]

_LARGEST = torch.finfo(torch.float32).max


@arguments_from(ROTATED_BOX_NMS)
def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """MMCV's `nms3d`: suppress boxes that overlap a better one in the x-y plane.

    It exports as RotatedBoxNms.

    Args:
        scores: `[N]`; higher is better. They may be infinite.

    Returns:
        The int64 indices of the kept boxes, best first.

    Raises:
        InputError: A box is not finite, a score is NaN, or a shape is wrong.
    """
    if isinstance(scores, Tensor) and scores.is_floating_point():
        scores = scores.float().clamp(-_LARGEST, _LARGEST)  # the operator takes finite ones
    return apply(ROTATED_BOX_NMS, boxes, scores, iou_threshold=iou_threshold)


def best_first(scores: Tensor, most: int | None) -> Tensor:
    """The indices of the highest scores. Unlike `topk`, it takes fewer scores than `most` too."""
    order = scores.sort(descending=True).indices
    return order if most is None else order[:most]


def multiclass_nms3d(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
    score_threshold: float | None = None,
    pre_max: int | None = None,
    post_max: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Suppress overlapping boxes within each class. It exports rightly from any example.

    It exports as RotatedBoxNms for each class.

    Args:
        boxes: `[N, 7 or more]`: x, y, z, dx, dy, dz, yaw, then any extras.
        scores: `[N, classes]`. A box may be kept for several classes.
        iou_threshold: The greatest IoU that two kept boxes of one class may have.
        score_threshold: Only scores above this count. With None, all do.
        pre_max: How many of each class's best boxes to consider; None for all.
        post_max: How many boxes to return, of all classes together; None for all.

    Returns:
        The kept boxes, their scores and their int64 labels, best first.

    Raises:
        InputError: A considered box is not finite, a limit is negative, or a shape is wrong.
    """
    require("multiclass_nms3d", "boxes", boxes, "N", "7 or more")
    require("multiclass_nms3d", "scores", scores, "N", "classes")
    if min(pre_max or 0, post_max or 0) < 0:
        raise InputError("multiclass_nms3d: 'pre_max' and 'post_max' cannot be negative")
    if is_eager() and (len(boxes) != len(scores) or not scores.shape[1]):
        shapes = f"{list(boxes.shape)} and {list(scores.shape)}"
        raise InputError(f"multiclass_nms3d: 'boxes' and 'scores' have the shapes {shapes}")

    rows, kept_scores, labels = [], [], []
    for label, column in enumerate(scores.unbind(1)):
        counts = column == column if score_threshold is None else column > score_threshold
        candidates = counts.nonzero()[:, 0]
        candidates = candidates[best_first(column[candidates], pre_max)]
        kept = candidates[nms3d(boxes[candidates][:, :7], column[candidates], iou_threshold)]
        rows.append(kept)
        kept_scores.append(column[kept])
        labels.append(kept * 0 + label)
    all_scores = torch.cat(kept_scores)
    best = best_first(all_scores, post_max)
    return boxes[torch.cat(rows)[best]], all_scores[best], torch.cat(labels)[best]


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    """MMCV's `nms_rotated`: suppress rectangles that overlap a better one.

    It exports as RotatedBoxNms.

    Args:
        dets: `[N, 5]`: the centre's x and y, the width, the height and the angle in radians.
        scores: `[N]`; higher is better.
        iou_threshold: The greatest IoU that two kept rectangles may have.
        labels: No effect, as in MMCV's CUDA kernel. `multiclass_nms3d` keeps classes apart.
        clockwise: The angle turns from x towards y, which is clockwise in an image.

    Returns:
        The kept rows with their scores, `[kept, 6]`, and their int64 indices, best first.

    Raises:
        InputError: A rectangle is not finite, a score is NaN, or a shape is wrong.
    """
    require("nms_rotated", "dets", dets, "N", 5)
    xy, sizes, angle = dets[:, :2], dets[:, 2:4], dets[:, 4:]
    ones = torch.ones_like(angle)
    boxes = torch.cat([xy, ones, sizes, ones, angle if clockwise else -angle], 1)
    keep = nms3d(boxes, scores, iou_threshold)
    return torch.cat([dets[keep], scores[keep][:, None]], 1), keep
