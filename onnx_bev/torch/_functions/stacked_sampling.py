"""Furthest point sampling in frames of different sizes, as OpenPCDet calls it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from onnx_bev._ops.stack_furthest_point_sampling.spec import STACK_FURTHEST_POINT_SAMPLING
from onnx_bev.torch._binding.apply import apply, assume_some_rows, require

__all__ = ["stack_farthest_point_sample"]


def stack_farthest_point_sample(
    xyz: Tensor, xyz_batch_cnt: Tensor, npoint: int | Sequence[int] | Tensor
) -> Tensor:
    """OpenPCDet's `stack_farthest_point_sample`: pick points that are far apart in each frame.

    It exports as StackFurthestPointSampling.

    Args:
        xyz: The points, `[N, 3]`, with the frames stacked along the first axis.
        xyz_batch_cnt: `[B]`, the points in each frame.
        npoint: How many to pick: one number for all frames, or one for each. It may be 0, or exceed
            the frame's points. A tensor may depend on the data, also in an export.

    Returns:
        int32 rows of `xyz`, frame by frame. Each frame starts with its first point.

    Raises:
        InputError: A sampled frame is empty, a coordinate is not finite, or the counts are wrong.
    """
    require("stack_farthest_point_sample", "xyz", xyz, "N", 3)
    samples = _count_for_each_frame(npoint, xyz_batch_cnt)
    index = apply(STACK_FURTHEST_POINT_SAMPLING, xyz.t(), xyz_batch_cnt, samples)
    assume_some_rows(index)
    return index


def _count_for_each_frame(npoint: int | Sequence[int] | Tensor, frames: Tensor) -> Tensor:
    """The items of a list may be traced sizes, which `torch.tensor` would make constants of."""
    if isinstance(npoint, Sequence):
        zero = torch.zeros((), dtype=torch.int64)
        return torch.stack([zero + count for count in npoint]) if npoint else zero.new_zeros(0)
    if isinstance(npoint, Tensor) and npoint.dim():
        return npoint
    return torch.zeros_like(frames, dtype=torch.int64) + npoint
