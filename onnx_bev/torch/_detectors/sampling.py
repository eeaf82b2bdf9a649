"""Choosing points: by a range, or evenly where upstream picks a fixed number at random."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def strictly_inside(points: Tensor, bounds: Sequence[float]) -> Tensor:
    """`bounds` is the least x, y and z, then the greatest."""
    least, greatest = torch.tensor(bounds, dtype=torch.float32).reshape(2, 3)
    return points[((points[:, :3] > least) & (points[:, :3] < greatest)).all(1)]


def note(count: int) -> str:
    return f"upstream picks {count} points at random; the file picks them evenly, in their order"


def sample_evenly(points: Tensor, count: int, far: float | None = None) -> Tensor:
    """`count` of the points, some of them repeated if there are fewer.

    Those at least `far` from the sensor are all kept, if some points must go and those fit.
    """
    if far is None:
        return points[torch.arange(count) * points.shape[0] // count]
    is_far = points[:, :3].square().sum(1).sqrt() >= far
    is_kept = is_far & (is_far.sum() < count) & (torch.ones_like(is_far).sum() > count)
    kept, others = is_kept.nonzero()[:, 0], (~is_kept).nonzero()[:, 0]
    wanted = count - kept.shape[0]
    picked = others[torch.arange(wanted) * others.shape[0] // wanted]
    return points[torch.cat([kept, picked]).sort().values].reshape(count, -1)
