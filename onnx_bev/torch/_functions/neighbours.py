"""Nearest neighbours, and gathering by them, as MMCV calls them."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.stack_knn.spec import STACK_KNN
from onnx_bev.torch._binding.apply import apply, require
from onnx_bev.torch._functions.points import equal_counts, grouping_operation, unstack

__all__ = ["gather_points", "knn", "stack_knn", "three_interpolate", "three_nn"]


@arguments_from(STACK_KNN)
def stack_knn(
    k: int, xyz: Tensor, center_xyz: Tensor, xyz_batch_cnt: Tensor, center_xyz_batch_cnt: Tensor
) -> tuple[Tensor, Tensor]:
    """Find each centre's nearest points, in a batch whose frames are stacked along the first axis.

    It exports as StackKnn.

    Args:
        xyz: The points, `[N, 3]`.

    Returns:
        int32 indices within the frame and float32 squared distances, both `[M, k]`, the nearest
        first. Places left over hold 0 and infinity, and a row with no neighbour starts with -1.

    Raises:
        InputError: A shape is wrong, or the counts do not add up.
    """
    require("stack_knn", "xyz", xyz, "N", 3)
    inputs = (xyz.detach().t(), center_xyz.detach(), xyz_batch_cnt, center_xyz_batch_cnt)
    return apply(STACK_KNN, *inputs, k=k)


def frame_starts(centers: Tensor, center_counts: Tensor, point_counts: Tensor) -> Tensor:
    """`[M, 1]`: the row at which the points of each centre's frame start."""
    rows = torch.arange(centers.shape[0], device=centers.device)
    is_after_frame = rows[:, None] >= center_counts.cumsum(0)
    return (is_after_frame * point_counts).sum(1, keepdim=True)


def _batched_knn(function: str, k: int, xyz: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    require(function, "the points", xyz, "B", "N", 3)
    require(function, "the centres", centers, "B", "M", 3)
    counts = equal_counts(xyz), equal_counts(centers)
    idx, dist2 = stack_knn(k, xyz.flatten(0, 1), centers.flatten(0, 1), *counts)
    return unstack(idx * (idx > 0), centers), unstack(dist2, centers)


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """MMCV's `knn`: find each centre's nearest points.

    It exports as StackKnn.

    Args:
        k: The points to find.
        xyz: The points, `[B, N, 3]`.
        center_xyz: The centres, `[B, M, 3]`. With None they are the points.
        transposed: Both have their last two axes swapped.

    Returns:
        int32 indices `[B, k, M]`, the nearest first. Places left over hold 0.

    Raises:
        InputError: A shape is wrong.
    """
    centers = xyz if center_xyz is None else center_xyz
    if transposed:
        xyz, centers = xyz.transpose(1, 2), centers.transpose(1, 2)
    idx, _ = _batched_knn("knn", k, xyz, centers)
    return idx.transpose(1, 2).contiguous()


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """MMCV's `three_nn`: find each target's three nearest sources. It has no gradient.

    It exports as StackKnn.

    Args:
        target: `[B, N, 3]`.
        source: `[B, M, 3]`.

    Returns:
        The distances and the int32 indices, both `[B, N, 3]`, the nearest first.

    Raises:
        InputError: A shape is wrong.
    """
    idx, dist2 = _batched_knn("three_nn", 3, source, target)
    return dist2.sqrt().to(target.dtype), idx


def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """MMCV's `three_interpolate`: a weighted sum of three points' features. Differentiable.

    It exports as StackGroupPoints.

    Args:
        features: `[B, C, M]`.
        indices: `[B, N, 3]`, as from `three_nn`.
        weight: `[B, N, 3]`.

    Returns:
        `[B, C, N]`.

    Raises:
        InputError: An index is out of range, or a shape is wrong.
    """
    require("three_interpolate", "weight", weight, "B", "N", 3)
    return (grouping_operation(features, indices) * weight[:, None]).sum(3).to(features.dtype)


def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    """MMCV's `gather_points`: take some points' features. Differentiable in `features`.

    It exports as StackGroupPoints.

    Args:
        features: `[B, C, N]`.
        indices: `[B, M]`.

    Returns:
        `[B, C, M]`.

    Raises:
        InputError: An index is out of range, or a shape is wrong.
    """
    require("gather_points", "indices", indices, "B", "M")
    return grouping_operation(features, indices[:, :, None])[:, :, :, 0]
