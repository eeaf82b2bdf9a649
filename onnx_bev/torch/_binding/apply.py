"""The one way in which the public functions call an operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from onnx_bev._errors import Error, InputError, suggest
from onnx_bev._opdef import Attribute, Operator, TensorSpec
from onnx_bev._opdef.shapes import show
from onnx_bev._private_names import NameIsGone
from onnx_bev.torch._binding.library import torch_op
from onnx_bev.torch._binding.nodes import REGISTRY

_INT32_MAX = 2**31 - 1


def apply(op: Operator, /, *inputs: Tensor | None, **attrs: Any) -> Any:
    """Call an operator: eagerly, in a compiled graph, or as a node of an export."""
    given = dict(zip(op.inputs, inputs, strict=True))
    tensors = [_as_input(op, spec, given) for spec in op.inputs]
    attributes = [plain(op, attribute, attrs[attribute.name]) for attribute in op.attributes]
    if is_eager():
        _refuse_forward_mode(op, tensors)
    if REGISTRY.original is None and torch.compiler.is_exporting():
        REGISTRY.warn()
    return torch_op(op)(*tensors, *attributes)


def apply_with_defaults(op: Operator, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """`apply`, for attributes as a user passed them."""
    values = {item.name: attrs.get(item.name) for item in op.attributes}
    for name in attrs:
        if name not in values:
            raise InputError(f"{op.name}: unknown attribute {name!r}{suggest(name, values)}")
    for item in op.attributes:
        if values[item.name] is None and item.required:
            raise InputError(f"{op.name}: attribute {item.name!r} is missing")
        if values[item.name] is None:
            values[item.name] = item.default
    return apply(op, *inputs, **values)


def is_eager() -> bool:
    """Whether Python may look at a tensor's values and sizes, with nothing recording the calls."""
    return not torch.compiler.is_compiling() and not torch.jit.is_tracing()


def _as_input(op: Operator, spec: TensorSpec, given: dict[TensorSpec, Any]) -> Tensor | None:
    """An input in its own type if the operator takes that, and else in the widest that it takes."""
    tensor = given[spec]
    if tensor is None and spec.optional:
        return None
    if not isinstance(tensor, Tensor):
        found = type(tensor).__name__
        raise InputError(f"{op.name}: input {spec.name!r} is {found}, expected a tensor")
    widest = getattr(torch, spec.types.widest)
    if tensor.dtype == widest or op.is_custom:  # we cannot know what a user's could lose
        return tensor
    if tensor.is_floating_point() != widest.is_floating_point:
        return tensor  # for the operator to refuse by name

    allowed = [getattr(torch, dtype) for dtype in spec.types.dtypes]
    peers = [peer for other, peer in given.items() if other.types.name == spec.types.name]
    peers_agree = all(peer.dtype == tensor.dtype for peer in peers if isinstance(peer, Tensor))
    if tensor.dtype in allowed and peers_agree:
        return tensor
    if tensor.dtype == torch.int64:
        # A plain cast would wrap a huge index back into range. `clamp` is no cure, because before
        # opset 12 it exports as a Clip that takes no integers.
        too_large = (tensor > _INT32_MAX) | (tensor < -_INT32_MAX - 1)
        tensor = torch.where(too_large, _INT32_MAX, tensor)
    return tensor.to(widest)


def _refuse_forward_mode(op: Operator, tensors: list[Tensor | None]) -> None:
    """PyTorch would silently take the derivative of a custom op for zero."""
    if op.outputs[0].types.widest != "float32":
        return
    if any(tensor is not None and unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise Error(f"{op.name}: forward-mode differentiation is not supported")


def plain(op: Operator, attribute: Attribute, value: Any) -> Any:
    """An argument as the Python type of its attribute."""
    if value is None and op.is_custom:
        return None
    try:
        return attribute.kind.from_torch(value)
    except (ValueError, TypeError):
        raise InputError(f"{op.name}: {attribute.refusal(value)}") from None


def as_size(count: Tensor) -> Any:
    """An int64 scalar as a size that follows the data, under either exporter."""
    if torch.jit.is_tracing():  # there `.item()` would be recorded as a constant
        return count
    size = count.item()
    if torch.compiler.is_compiling():
        assume(size >= 0)
    return size


def assume_some_rows(tensor: Tensor) -> None:
    """Let an export pass through BatchNorm, which asks whether a number of rows is 0.

    The exported file does not rely on it, and takes no rows too.
    """
    if torch.compiler.is_exporting():
        assume(tensor.shape[0] > 0)


def assume(condition: Any) -> None:
    """Tell PyTorch's compiler something about a size that depends on the data."""
    if not hasattr(torch, "_check"):  # the compiler can follow this test, but not `private`
        raise NameIsGone("torch:_check", "Compiling or exporting a size that depends on the data")
    torch._check(condition)


def require(function: str, name: str, tensor: Tensor, *pattern: int | str) -> None:
    """Check the shape of an argument that a function rearranges before the operator sees it."""
    if torch.jit.is_tracing():  # sizes are tensors there, and comparing them warns
        return
    fits = tensor.dim() == len(pattern) and all(
        isinstance(wanted, str) or size == wanted
        for size, wanted in zip(tensor.shape, pattern, strict=True)
    )
    if not fits:
        found = show(tensor.shape)
        raise InputError(f"{function}: {name!r} has shape {found}, expected {show(pattern)}")
