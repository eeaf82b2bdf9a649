"""What is replaced in MMCV's plain `nms`, on which its `batched_nms` is built."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev.torch._binding.apply import require
from onnx_bev.torch._functions.nms import nms3d


def upright_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    offset: int,
    score_threshold: float,
    max_num: int,
) -> Tensor:
    """`NMSop`: the kept rows, best first. A box is its least x and y, and then its greatest.

    `offset` is added to each size. A `score_threshold` or a `max_num` counts only if it is above 0.
    """
    require("nms", "boxes", boxes, "N", 4)
    if score_threshold > 0:
        rows = (scores > score_threshold).nonzero()[:, 0]
        return rows[upright_nms(boxes[rows], scores[rows], iou_threshold, offset, 0, max_num)]

    least, greatest = boxes[:, :2].float(), boxes[:, 2:].float()
    middles, sizes = (least + greatest) / 2, greatest - least + offset
    zeros = torch.zeros_like(sizes[:, :1])  # for z, dz and the yaw
    kept = nms3d(torch.cat([middles, zeros, sizes, zeros, zeros], 1), scores, min(iou_threshold, 1))
    return kept[:max_num] if max_num > 0 else kept
