"""The one way in which the public functions call an operator."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from onnx_bev._errors import Error, InputError
from onnx_bev._shapes import show
from onnx_bev._spec import Attribute, Operator, Tensor
from onnx_bev.torch._export import emit
from onnx_bev.torch._library import torch_op


def _coerce(op: Operator, spec: Tensor, tensor: torch.Tensor | None, peers: list[Any]) -> torch.Tensor | None:
    """Keep a type that is allowed and that the `peers`, which must share it, have too; else take the widest."""
    if tensor is None and spec.optional:
        return None
    if not isinstance(tensor, torch.Tensor):
        raise InputError(f"{op.name}: input {spec.name!r} is {type(tensor).__name__}, expected a tensor")
    allowed = [getattr(torch, dtype) for dtype in spec.types.dtypes]
    if tensor.is_floating_point() != allowed[-1].is_floating_point:
        return tensor  # for the operator to refuse by name
    agreed = all(getattr(peer, "dtype", tensor.dtype) == tensor.dtype for peer in peers)
    if tensor.dtype == allowed[-1] or (agreed and tensor.dtype in allowed):
        return tensor
    if tensor.dtype == torch.int64:
        # What does not fit must not wrap into range. Not by clamp: before opset 12, Clip takes no integers.
        tensor = torch.where((tensor > 2**31 - 1) | (tensor < -(2**31)), 2**31 - 1, tensor)
    return tensor.to(allowed[-1])


def require(function: str, name: str, tensor: torch.Tensor, *pattern: int | str) -> None:
    """Check the shape of an argument that a function rearranges before the operator sees it."""
    if torch.jit.is_tracing():  # sizes are tensors there, and comparing them warns
        return
    if tensor.dim() != len(pattern) or any(
        isinstance(wanted, int) and size != wanted for size, wanted in zip(tensor.shape, pattern, strict=True)
    ):
        raise InputError(f"{function}: {name!r} has shape {show(tensor.shape)}, expected {show(pattern)}")


def plain(op: Operator, attribute: Attribute, value: Any) -> Any:
    """The exporters take an attribute's type from the Python value, which may be a traced size or a NumPy scalar."""
    result = attribute.kind(value)
    if isinstance(value, float) and attribute.kind is not float and result != value:
        raise InputError(f"{op.name}: attribute {attribute.name!r} is {value}, expected {attribute.allowed}")
    return result


def apply(op: Operator, *inputs: torch.Tensor | None, **attrs: Any) -> Any:
    tensors = []
    for spec, tensor in zip(op.inputs, inputs, strict=True):
        peers = [peer for other, peer in zip(op.inputs, inputs, strict=True) if other.types.name == spec.types.name]
        tensors.append(_coerce(op, spec, tensor, peers))
    args = [*tensors, *(plain(op, attribute, attrs[attribute.name]) for attribute in op.attributes)]
    if not torch.compiler.is_dynamo_compiling() and not torch.jit.is_tracing():
        if torch.onnx.is_in_onnx_export():
            return emit(op, args)
        # PyTorch would silently take the derivative of a custom op for zero.
        if op.outputs[0].types.dtypes[-1] == "float32" and any(
            tensor is not None and unpack_dual(tensor).tangent is not None for tensor in tensors
        ):
            raise Error(f"{op.name}: forward-mode differentiation is not supported")
    return torch_op(op)(*args)
