"""MMDetection3D's two kinds of NMS that are loops in Python, as tensors that export."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor


def _survivors(suppresses: Tensor) -> Tensor:
    """Greedy NMS, where `suppresses[i, j]` is 1 if box i is better than j and too near to it.

    A box stays if no box that stays suppresses it. Each round settles at least the next best box,
    and most rounds settle many, so this ends when a round changes nothing.
    """
    stays = suppresses.sum(0) == 0
    before = ~stays
    while bool((stays != before).long().sum() > 0):
        before = stays
        stays = (suppresses * stays.float().unsqueeze(1)).sum(0) == 0
    return stays


@functools.cache
def _as_a_loop() -> Callable[[Tensor], Tensor]:
    """The tracer would unroll the example's rounds. It keeps a scripted function's Loop."""
    return torch.jit.script(_survivors)


def _kept(order: Tensor, is_too_near: Tensor) -> Tensor:
    """The indices that stay, for boxes in `order`, best first."""
    ranks = torch.arange(order.shape[0])
    survivors = _as_a_loop() if torch.jit.is_tracing() else _survivors
    return order[survivors((is_too_near & (ranks[:, None] < ranks)).float())]


def by_centres(dets: Tensor, thresh: float, post_max_size: int = 83) -> Tensor:
    """`circle_nms`. A row is x, y and a score, and `thresh` is a squared distance."""
    order = dets[:, 2].argsort(descending=True)
    centres = dets[order][:, :2]
    distances = (centres[:, None] - centres).square().sum(2)
    return _kept(order, distances <= thresh)[:post_max_size]


def by_upright_boxes(boxes: Tensor, scores: Tensor, classes: Tensor, thresh: float) -> Tensor:
    """`aligned_3d_nms`. A box is its least x, y and z, then its greatest."""

    def volume(sizes: Tensor) -> Tensor:
        return sizes[..., 0] * sizes[..., 1] * sizes[..., 2]

    order = scores.argsort(descending=True)
    least, greatest, classes = boxes[order][:, :3], boxes[order][:, 3:], classes[order]
    overlaps = torch.minimum(greatest[:, None], greatest) - torch.maximum(least[:, None], least)
    shared, volumes = volume(overlaps.clamp(min=0)), volume(greatest - least)
    iou = shared / (volumes[:, None] + volumes - shared)
    return _kept(order, ~(iou * (classes[:, None] == classes).float() <= thresh))
