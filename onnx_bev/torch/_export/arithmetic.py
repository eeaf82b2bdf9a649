"""Arithmetic that the tracing exporter lacks, or rounds another way than PyTorch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._export.guards.dependence import traced_value

_KEEP_THE_SIGN = ("aten::add", "aten::floor_divide", "aten::mul", "prim::NumToTensor")


def floor_divide(input: Tensor, other: Tensor) -> Tensor:
    """The exporter rounds `//` toward zero, so `-1 // 2` is 0 in its file and -1 in PyTorch."""
    if input.is_floating_point():
        # As in PyTorch, `1.0 // 0.1` is 9, though the rounded quotient is 10.
        quotient = ((input - remainder(input, other)) / other).round()
        return torch.where(other == 0, input / other, quotient)
    if _is_never_negative(traced_value(input)) and _is_never_negative(traced_value(other)):
        return input // other  # a plain Div, through which runtimes can follow a size
    return (input - input % other) // other


def remainder(input: Tensor, other: Tensor) -> Tensor:
    """For floats, the exporter's `input - floor(input / other) * other` can be a period off."""
    if not input.is_floating_point():
        return input % other
    rest = input.fmod(other)
    has_other_sign = (rest != 0) & ((rest < 0) ^ (other < 0))
    return torch.where(has_other_sign, rest + other, rest)


def _is_never_negative(value: Any) -> bool:
    """True of a traced value that is made of sizes and such constants, as `(width + 1) // 2` is."""
    node = value.node()
    if node.kind() == "prim::Constant":
        return bool((torch.as_tensor(value.toIValue()) >= 0).all())
    if node.kind() in _KEEP_THE_SIGN:
        return all(map(_is_never_negative, node.inputs()))
    return node.kind() in ("aten::size", "aten::numel")


def divide(input: Tensor, other: Tensor, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode == "trunc" and input.is_floating_point():
        return truncate(input / other)
    return torch.div(input, other, rounding_mode=rounding_mode)


def truncate(input: Tensor) -> Tensor:
    return torch.where(input < 0, input.ceil(), input.floor())


def right_shift(input: Tensor, other: Tensor) -> Tensor:
    """The exporter rounds toward zero here too."""
    return floor_divide(input, (2.0 ** other.double()).to(input.dtype))


def bitwise_or(input: Tensor, other: Tensor) -> Tensor:
    """The exporter has only `&` for integers. A sum counts the shared bits twice."""
    return input | other if input.dtype == torch.bool else input + other - (input & other)


def bitwise_xor(input: Tensor, other: Tensor) -> Tensor:
    return input ^ other if input.dtype == torch.bool else input + other - (input & other) * 2
