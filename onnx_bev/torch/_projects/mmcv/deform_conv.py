"""What is replaced in MMCV's deformable convolution.

Deformable attention with one point is a weighted bilinear sample, with the same zeros around the
image. So it reads the pixels under each tap, and a matrix product weighs them.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._opdef.shapes import show
from onnx_bev.torch._binding.apply import is_eager, require
from onnx_bev.torch._functions.attention import multi_scale_deformable_attn

_Size = int | Sequence[int]
_ONE_STEP_UP = 1 + 2.0**-23
"""Multiplying by it moves a float32 just away from zero."""


def _pair(size: _Size) -> tuple[int, int]:
    return (size[0], size[1]) if isinstance(size, Sequence) else (size, size)


def _check_shapes(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    windows: Sequence[tuple[int, int, int]],
    groups: int,
    deform_groups: int,
) -> None:
    """`windows` has the stride, the padding and the dilation of each axis."""
    require("deform_conv2d", "input", input, "B", "C", "H", "W")
    require("deform_conv2d", "weight", weight, "out", "C / groups", "height", "width")
    batch, channels, *image = input.shape
    outputs, group_channels, *kernel = weight.shape
    if channels != groups * group_channels or outputs % groups or channels % deform_groups:
        raise InputError(
            f"deform_conv2d: 'input' {show(input.shape)} and 'weight' {show(weight.shape)} do not "
            f"fit {groups} groups and {deform_groups} deform_groups"
        )
    grid = [
        (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for size, taps, (stride, padding, dilation) in zip(image, kernel, windows, strict=True)
    ]
    expected = (batch, 2 * deform_groups * kernel[0] * kernel[1], *grid)
    if offset.shape != expected:
        found = show(offset.shape)
        raise InputError(f"deform_conv2d: 'offset' has shape {found}, expected {show(expected)}")


def _tap_pixels(outputs: int, taps: int, stride: int, padding: int, dilation: int) -> Tensor:
    """`[outputs, taps]`: along one axis, the pixels that a plain convolution would read."""
    return (
        torch.arange(outputs)[:, None] * stride - padding + torch.arange(taps) * dilation
    ).float()


def _location(pixels: Tensor, size: int) -> Tensor:
    """Pixels as attention takes them, from 0 to 1.

    Offsets start as zeros, which puts every tap on a kink of the interpolation. Upstream takes the
    slope after the kink, so rounding must not move a tap to before it.
    """
    return (pixels + 0.5) / size * _ONE_STEP_UP


def _sample(input: Tensor, x: Tensor, y: Tensor, weights: Tensor, deform_groups: int) -> Tensor:
    """`[B, samples, C]`, for pixel positions and weights `[B, samples, deform_groups]`."""
    height, width = input.shape[2:]
    locations = torch.stack([_location(x, width), _location(y, height)], 3)[:, :, :, None, None]
    value = input.flatten(2).transpose(1, 2).unflatten(2, (deform_groups, -1))
    start = torch.zeros(1, dtype=torch.int64)
    shapes = torch.stack([start + height, start + width], 1)
    return multi_scale_deformable_attn(value, shapes, start, locations, weights[..., None, None])


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """`DeformConv2dFunction`: the modulated kind, with a mask of ones and no bias."""
    if bias:
        raise InputError("deform_conv2d: 'bias' must be False")
    layer = stride, padding, dilation, groups, deform_groups
    return modulated_deform_conv2d(input, offset, None, weight, None, *layer)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """`ModulatedDeformConv2dFunction`, whose `mask` weighs each tap.

    The channels of `mask` are by group and then by tap. Those of `offset` are then by y and x.
    """
    windows = list(zip(_pair(stride), _pair(padding), _pair(dilation), strict=True))
    if is_eager():  # in a graph it would fix the sizes
        _check_shapes(input, offset, weight, windows, groups, deform_groups)
    batch, _, rows, columns = offset.shape
    outputs, group_channels, height, width = weight.shape

    # Their axes are: batch, row, column, the tap's row, the tap's column, deform group.
    shifts = offset.float().reshape(batch, deform_groups, height, width, 2, rows, columns)
    dy, dx = shifts.permute(4, 0, 5, 6, 2, 3, 1).unbind(0)
    y = dy + _tap_pixels(rows, height, *windows[0]).to(dy.device)[:, None, :, None, None]
    x = dx + _tap_pixels(columns, width, *windows[1]).to(dx.device)[:, None, :, None]
    if mask is None:
        weights = torch.ones_like(x)
    else:
        weights = mask.float().reshape(batch, deform_groups, height, width, rows, columns)
        weights = weights.permute(0, 4, 5, 2, 3, 1)
    x, y, weights = (item.flatten(1, 4) for item in (x, y, weights))
    samples = _sample(input.float(), x, y, weights, deform_groups)

    taps = height * width
    patches = samples.reshape(batch, rows * columns, taps, groups, group_channels)
    patches = patches.permute(0, 3, 1, 2, 4).flatten(3)
    filters = weight.float().reshape(groups, -1, group_channels, taps).transpose(1, 3).flatten(1, 2)
    result = (patches @ filters).transpose(2, 3).reshape(batch, outputs, rows, columns)
    return (result if bias is None else result + bias[:, None, None]).to(offset.dtype)
