"""PV-RCNN++'s two ways to describe the points around a centre."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from onnx_bev._opdef.call import widened
from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.stack_local_knn.spec import STACK_LOCAL_KNN
from onnx_bev._ops.vector_pool.spec import VECTOR_POOL
from onnx_bev.torch._binding.apply import apply, require
from onnx_bev.torch._binding.library import differentiable

__all__ = ["stack_local_knn", "vector_pool"]


@arguments_from(STACK_LOCAL_KNN)
def stack_local_knn(
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    center_xyz_batch_cnt: Tensor,
    query_xyz: Tensor,
    *,
    k: int,
    max_distance: float,
    ball: bool = False,
    max_candidates: int,
) -> tuple[Tensor, Tensor]:
    """Find each query's nearest points, among those around its centre.

    It exports as StackLocalKnn.

    Args:
        xyz: The points, `[N, 3]`, with the frames stacked along the first axis.

    Returns:
        int32 indices within the frame and float32 squared distances, both `[M, G, k]`, the nearest
        first. Places left over hold 0 and infinity, and a row with no neighbour starts with -1.

    Raises:
        InputError: A shape is wrong, or the counts do not add up.
    """
    require("stack_local_knn", "xyz", xyz, "N", 3)
    inputs = (xyz.detach().t(), center_xyz.detach(), xyz_batch_cnt, center_xyz_batch_cnt)
    attrs = {"max_distance": max_distance, "ball": ball, "max_candidates": max_candidates}
    return apply(STACK_LOCAL_KNN, *inputs, query_xyz.detach(), k=k, **attrs)


@arguments_from(VECTOR_POOL)
def vector_pool(
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    center_xyz_batch_cnt: Tensor,
    features: Tensor,
    *,
    grid: Sequence[int],
    max_distance: float,
    ball: bool = False,
    sample_num: int = 0,
    first: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Average the points around each centre, in a grid's cells. Differentiable in `features`.

    It exports as VectorPool.

    Args:
        xyz: The points, `[N, 3]`, with the frames stacked along the first axis.

    Returns:
        Each cell's mean features `[M, G, C]`, mean offset from the centre `[M, G, 3]`, and int32
        number of points `[M, G]`. An empty cell has zeros.

    Raises:
        InputError: A shape is wrong, or the counts do not add up.
    """
    require("vector_pool", "xyz", xyz, "N", 3)
    pooled, offsets, counts = apply(
        VECTOR_POOL,
        *(xyz.detach().t(), center_xyz.detach(), xyz_batch_cnt, center_xyz_batch_cnt, features),
        grid=grid,
        max_distance=max_distance,
        ball=ball,
        sample_num=sample_num,
        first=first,
    )
    return pooled.to(features.dtype), offsets.detach().to(features.dtype), counts


@torch.library.custom_op("onnx_bev_private::vector_pool_gradient", mutates_args=())
def _gradient(
    grad: Tensor,
    inputs: list[Tensor],
    grid: list[int],
    max_distance: float,
    ball: bool,
    sample_num: int,
    first: bool,
) -> Tensor:
    """It is an op, so that a compiled model can hold it. The forward pass has checked `inputs`."""
    from onnx_bev._ops.vector_pool.gradient import gradient

    grad_array, *arrays = (widened(tensor.numpy(force=True)) for tensor in (grad, *inputs))
    attrs = {"ball": ball, "sample_num": sample_num, "first": first}
    sums = gradient(grad_array, arrays, grid=grid, max_distance=max_distance, **attrs)
    return torch.from_numpy(sums).to(grad.device)


@_gradient.register_fake
def _(grad: Tensor, inputs: list[Tensor], *attrs: Any) -> Tensor:
    return grad.new_empty((inputs[0].shape[1], grad.shape[2]))


@differentiable(VECTOR_POOL)
def _backward(
    grad: Tensor, grad_offsets: Tensor, *inputs: Tensor, **attrs: Any
) -> dict[str, Tensor]:
    """As upstream, no gradient reaches the positions."""
    return {"features": _gradient(grad, list(inputs[:4]), **attrs)}
