"""Deformable attention, as MMCV calls it."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._compute.context import Context
from onnx_bev._opdef.call import widened
from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.multi_scale_deformable_attn.spec import MULTI_SCALE_DEFORMABLE_ATTN
from onnx_bev.torch._binding.apply import apply, require
from onnx_bev.torch._binding.library import differentiable

__all__ = ["deformable_aggregation", "multi_scale_deformable_attn"]


@arguments_from(MULTI_SCALE_DEFORMABLE_ATTN)
def multi_scale_deformable_attn(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int = 64,
) -> Tensor:
    """MMCV's `MultiScaleDeformableAttnFunction.apply`. Differentiable in its three float inputs.

    It exports as MultiScaleDeformableAttn.

    Args:
        im2col_step: No effect.

    Returns:
        `[B, Q, heads * C]`, in the type of `value`.

    Raises:
        InputError: The shapes do not fit together, or the levels do not cover the K keys.
    """
    inputs = (
        value,
        value_spatial_shapes,
        value_level_start_index,
        sampling_locations,
        attention_weights,
    )
    return apply(MULTI_SCALE_DEFORMABLE_ATTN, *inputs).to(value.dtype)


def deformable_aggregation(
    feature_maps: Tensor,
    spatial_shape: Tensor,
    scale_start_index: Tensor,
    sampling_location: Tensor,
    weights: Tensor,
) -> Tensor:
    """Sparse4D's `deformable_aggregation_function`. Differentiable in its three float inputs.

    It exports as MultiScaleDeformableAttn.

    Args:
        feature_maps: `[B, K, E]`: the pixels of all L levels of all N cameras.
        spatial_shape: `[N, L, 2]`, each level's h and w.
        scale_start_index: `[N, L]`, each level's first pixel.
        sampling_location: `[B, A, P, N, 2]`. A point counts only if 0 < x < 1 and 0 < y < 1.
        weights: `[B, A, P, N, L, G]`, for G groups of channels.

    Returns:
        `[B, A, E]`.

    Raises:
        InputError: The shapes do not fit together, or the levels do not cover the K pixels.
    """
    require("deformable_aggregation", "sampling_location", sampling_location, *"BAPN", 2)
    require("deformable_aggregation", "weights", weights, *"BAPNLG")
    levels, groups = weights.shape[4], weights.shape[5]
    inside = (sampling_location > 0) & (sampling_location < 1)
    locations = torch.where(inside, sampling_location, -2.0)  # which misses every level

    # Each group is a head, and each level of each camera is a level.
    locations = locations.transpose(2, 3)[:, :, None, :, None]
    locations = locations.expand(-1, -1, groups, -1, levels, -1, -1).flatten(3, 4)
    return multi_scale_deformable_attn(
        feature_maps.reshape(feature_maps.shape[0], feature_maps.shape[1], groups, -1),
        spatial_shape.flatten(0, 1),
        scale_start_index.flatten(),
        locations,
        weights.permute(0, 1, 5, 3, 4, 2).flatten(3, 4),
    )


@torch.library.custom_op("onnx_bev_private::attention_gradients", mutates_args=())
def _by_kernel(grad: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    """It is an op, so that a compiled model can hold it. The forward pass has checked `inputs`."""
    from onnx_bev._ops.multi_scale_deformable_attn.gradient import gradients

    arrays = [widened(tensor.numpy(force=True)) for tensor in (grad, *inputs)]
    results = gradients(Context(torch.get_num_threads()), *arrays)
    return [torch.from_numpy(array).to(grad.device) for array in results]


@_by_kernel.register_fake
def _(grad: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    value, _, _, locations, weights = inputs
    return [grad.new_empty(tensor.shape) for tensor in (value, locations, weights)]


@differentiable(MULTI_SCALE_DEFORMABLE_ATTN)
def _backward(grad: Tensor, *inputs: Tensor) -> dict[str, Tensor]:
    if torch.is_grad_enabled():  # only when a second derivative is wanted
        results = _by_formula(grad, *inputs)
    else:
        results = _by_kernel(grad, list(inputs))
    return dict(zip(("value", "sampling_locations", "attention_weights"), results, strict=True))


def _by_formula(
    grad: Tensor, value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> list[Tensor]:
    """The same gradients in PyTorch's operations, which autograd can differentiate again."""
    batch, keys, heads, c = value.shape
    device = grad.device
    size = shapes.to(device).flip(1)[:, None]  # w and h, against [..., L, P, 2]
    position = (locations * size - 0.5).nan_to_num(-2.0, -2.0, -2.0)
    low = position.floor()
    frames = torch.arange(batch, device=device).view(-1, 1, 1, 1, 1)
    first_keys = frames * keys + starts.to(device)[:, None]
    first_rows = first_keys * heads + torch.arange(heads, device=device).view(-1, 1, 1)
    # One row for each head of each key, and a last one for the corners off the level.
    rows = torch.cat([value.flatten(0, 2), value.new_zeros(1, c)])
    grad = grad.reshape(batch, grad.shape[1], heads, 1, 1, c)

    grad_rows, grad_position, grad_weights = map(torch.zeros_like, (rows, locations, weights))
    for corner in ((0, 0), (1, 0), (0, 1), (1, 1)):
        side = low.new_tensor(corner)
        cell, slope = low + side, 2 * side - 1
        inside = ((cell >= 0) & (cell < size)).all(-1)
        x, y = cell.masked_fill(~inside[..., None], 0).long().unbind(-1)
        index = first_rows + (y * size[..., 0] + x) * heads
        index = index.masked_fill(~inside, rows.shape[0] - 1)

        shares = 1 - side + slope * (position - low)  # along x and along y
        share = shares[..., 0] * shares[..., 1]
        dot = (rows[index] * grad).sum(-1)
        grad_weights = grad_weights + share * dot
        grad_position = grad_position + (weights * dot)[..., None] * slope * shares.flip(-1)
        to_rows = ((share * weights)[..., None] * grad).flatten(0, 4)
        grad_rows = grad_rows.index_add(0, index.flatten(), to_rows)
    return [grad_rows[:-1].reshape(value.shape), grad_position * size, grad_weights]
