"""The two operators of sparse convolution. `onnx_bev.torch.spconv` has layers made of them."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.sparse_conv.spec import SPARSE_CONV
from onnx_bev._ops.sparse_neighbors.spec import SPARSE_NEIGHBORS
from onnx_bev.torch._binding.apply import apply, assume_some_rows
from onnx_bev.torch._binding.library import differentiable

__all__ = ["sparse_conv", "sparse_neighbors"]


@arguments_from(SPARSE_NEIGHBORS)
def sparse_neighbors(
    indices: Tensor,
    *,
    spatial_shape: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    submanifold: bool = False,
) -> tuple[Tensor, Tensor]:
    """Build the table that `sparse_conv` reads.

    It exports as SparseNeighbors.

    Returns:
        `neighbors` `[M, K]`, the input row under each tap or -1, and `out_indices` `[M, 1 + D]`.

    Raises:
        InputError: A cell is repeated or off the grid, or the sizes do not fit together.
    """
    ones = [1] * len(spatial_shape)
    neighbors, out_indices = apply(
        SPARSE_NEIGHBORS,
        indices,
        spatial_shape=spatial_shape,
        kernel_shape=kernel_shape,
        strides=ones if strides is None else strides,
        pads=[0] * len(ones) if pads is None else pads,
        dilations=ones if dilations is None else dilations,
        submanifold=submanifold,
    )
    if not submanifold:
        assume_some_rows(neighbors)
    return neighbors, out_indices


@arguments_from(SPARSE_CONV)
def sparse_conv(
    features: Tensor, neighbors: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Convolve the features of a grid's occupied cells. Differentiable in its float inputs.

    It exports as SparseConv.

    Returns:
        `[M, Cout]`, in the type of `features`.

    Raises:
        InputError: A neighbour is out of range, or the shapes do not fit together.
    """
    return apply(SPARSE_CONV, features, neighbors, weight, bias).to(features.dtype)


@differentiable(SPARSE_CONV)
def _backward(
    grad: Tensor, features: Tensor, neighbors: Tensor, weight: Tensor, bias: Tensor | None
) -> dict[str, Tensor]:
    """One tap at a time. Row 0 of `rows` stands for -1, so that no size depends on the data."""
    grad = grad.float()
    rows = torch.cat([grad.new_zeros(1, features.shape[1]), features.to(grad)])
    by_tap = weight.to(grad).flatten(1, -2)
    grad_rows, grad_taps = torch.zeros_like(rows), []
    for tap, sources in enumerate((neighbors.to(grad.device) + 1).unbind(1)):
        grad_taps.append(grad.t() @ rows[sources])
        grad_rows = grad_rows.index_add(0, sources, grad @ by_tap[:, tap])
    return {
        "features": grad_rows[1:],
        "weight": torch.stack(grad_taps, 1).reshape(weight.shape),
        "bias": grad.sum(0),
    }
