"""Deformable attention, as MMCV calls it."""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._ops.multi_scale_deformable_attn.spec import MULTI_SCALE_DEFORMABLE_ATTN
from onnx_bev.torch._apply import apply
from onnx_bev.torch._library import differentiable


def multi_scale_deformable_attn(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int = 64,
) -> Tensor:
    """MMCV's `MultiScaleDeformableAttnFunction.apply`. Differentiable in its three float inputs.

    Args:
        value: `[B, K, heads, C]`.
        value_spatial_shapes: `[L, 2]`, each level's h and w.
        value_level_start_index: `[L]`.
        sampling_locations: `[B, Q, heads, L, P, 2]`, x and y from 0 to 1.
        attention_weights: `[B, Q, heads, L, P]`.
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


@differentiable(MULTI_SCALE_DEFORMABLE_ATTN)
def _backward(
    grad: Tensor, value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> dict[str, Tensor]:
    batch, keys, heads, c = value.shape
    device = grad.device
    shapes, starts = shapes.to(device), starts.to(device)
    size = shapes.flip(1)[:, None]  # w and h, against [..., L, P, 2]
    position = (locations * size - 0.5).nan_to_num(-2.0, -2.0, -2.0)
    low = position.floor()
    first_keys = torch.arange(batch, device=device).view(-1, 1, 1, 1, 1) * keys + starts[:, None]
    first_rows = first_keys * heads + torch.arange(heads, device=device).view(-1, 1, 1)
    rows = torch.cat(
        [value.flatten(0, 2), value.new_zeros(1, c)]
    )  # the last serves corners off the level
    grad = grad.reshape(batch, grad.shape[1], heads, 1, 1, c)

    grad_rows, grad_position, grad_weights = (
        torch.zeros_like(tensor) for tensor in (rows, locations, weights)
    )
    for corner in ((0, 0), (1, 0), (0, 1), (1, 1)):
        side = low.new_tensor(corner)
        cell, slope = low + side, 2 * side - 1
        shares = 1 - side + slope * (position - low)
        inside = ((cell >= 0) & (cell < size)).all(-1)
        x, y = cell.masked_fill(~inside[..., None], 0).long().unbind(-1)
        index = (first_rows + (y * size[..., 0] + x) * heads).masked_fill(
            ~inside, rows.shape[0] - 1
        )
        share, dot = shares[..., 0] * shares[..., 1], (rows[index] * grad).sum(-1)
        grad_weights = grad_weights + share * dot
        grad_position = grad_position + (weights * dot)[..., None] * slope * shares.flip(-1)
        grad_rows = grad_rows.index_add(
            0, index.flatten(), ((share * weights)[..., None] * grad).flatten(0, 4)
        )
    return {
        "value": grad_rows[:-1].reshape(value.shape),
        "sampling_locations": grad_position * size,
        "attention_weights": grad_weights,
    }
