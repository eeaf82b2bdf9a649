"""Choosing points: by a range, or evenly where upstream leaves the choice to chance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._functions.points import voxelization

_PASSES, _PASS_STEP = 233, 144
"""Fibonacci numbers, so that the passes made so far are always spread evenly. 233 is a prime, so
it falls in step with no lidar's number of beams."""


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


def thinned_if_too_dense(
    points: Tensor, voxel_size: Sequence[float], bounds: Sequence[float], max_voxels: int
) -> Tensor:
    """The points in their own order, or in a mixed one if they fill more than `max_voxels` voxels.

    Voxelising drops every new voxel after the limit. In a spinning lidar's order that is a whole
    sector, while a config that shuffles loses voxels evenly. So the mixed order takes every 233rd
    point in each of 233 passes, which start at points 0, 144, 55, 199 and so on.
    """
    _, _, counts = voxelization(points[:, :3], voxel_size, bounds, 1, max_voxels + 1)
    is_too_dense = torch.ones_like(counts[max_voxels:], dtype=torch.int64).sum()  # 1 or 0
    passes: Any = 1 + (_PASSES - 1) * is_too_dense
    starts = torch.arange(passes) * _PASS_STEP % _PASSES
    order = (starts[:, None] + torch.arange(points.shape[0] // passes + 1) * passes).flatten()
    return points[order[order < points.shape[0]]]


def repeated_to_fill(picks: Tensor, point_count: int) -> Tensor:
    """Sampled indices that start again from the first once all `point_count` points are taken."""
    return picks[torch.arange(picks.shape[0]) % point_count]
