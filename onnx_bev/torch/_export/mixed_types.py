"""PyTorch's type promotion, made explicit for the tracing exporter.

That exporter promotes by rules of its own, and ONNX has no arithmetic on bools and little on small
integers. So each operand is cast here, and the result is cast to the type that PyTorch gives:

    (x < 0) + (x > 1)    becomes    ((x < 0).int() + (x > 1).int()).bool()

A call whose operands have one ordinary type is left as it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._export import arithmetic
from onnx_bev.torch._export.modes import Call, Mode

SMALL_TYPES = (torch.bool, torch.uint8, torch.int8, torch.int16)
"""Those that are computed as int32."""

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor"}
_OF_TWO_OPERANDS = {
    *("add", "sub", "mul", "div", "floor_divide", "remainder", "fmod", "pow"),
    *("maximum", "minimum", "max", "min", "bitwise_right_shift", *_COMPARISONS, *_BITWISE),
}
_JOINS = {"cat", "concat", "concatenate", "stack", "hstack", "vstack"}
_OTHER_NAMES = {
    **{"subtract": "sub", "multiply": "mul", "floordiv": "floor_divide", "mod": "remainder"},
    **{"divide": "div", "truediv": "div", "true_divide": "div", "rshift": "bitwise_right_shift"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"not_equal": "ne", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
}
_OUR_FORMS: dict[str, Callable[..., Tensor]] = {
    "div": arithmetic.divide,
    "floor_divide": arithmetic.floor_divide,
    "remainder": arithmetic.remainder,
    "bitwise_or": arithmetic.bitwise_or,
    "bitwise_xor": arithmetic.bitwise_xor,
    "bitwise_right_shift": arithmetic.right_shift,
}
_Operand = Tensor | bool | int | float


def as_type(operand: Any, dtype: torch.dtype) -> Tensor:
    """A tensor or a number as a tensor of that type, with no Cast where it has it already."""
    if not isinstance(operand, Tensor):
        exact = torch.float64 if isinstance(operand, float) else None
        # By way of `tolist`, the trace gets a constant of that type and no Cast.
        return torch.tensor(torch.tensor(operand, dtype=exact).to(dtype).tolist(), dtype=dtype)
    return operand if operand.dtype == dtype else operand.to(dtype)


def _has_axes(operand: _Operand) -> bool:
    return isinstance(operand, Tensor) and operand.dim() > 0


def common_type(operands: Sequence[_Operand]) -> torch.dtype:
    """What PyTorch promotes them to. A tensor without axes counts less than one with axes."""
    so_far, *others = sorted(operands, key=lambda item: not isinstance(item, Tensor))
    for other in others:
        has_axes = _has_axes(so_far) or _has_axes(other)
        so_far = torch.tensor([0] if has_axes else 0, dtype=torch.result_type(so_far, other))
    return so_far.dtype if isinstance(so_far, Tensor) else torch.tensor(so_far).dtype


def _have_type(operands: Sequence[_Operand], dtype: torch.dtype) -> bool:
    """A Python number takes any type, except that the exporter fails on True and False."""
    return all(
        item.dtype == dtype if isinstance(item, Tensor) else not isinstance(item, bool)
        for item in operands
    )


def _for_computing(operands: Sequence[_Operand], dtype: torch.dtype) -> list[Tensor]:
    wide = torch.int32 if dtype in SMALL_TYPES else dtype
    return [as_type(as_type(item, dtype), wide) for item in operands]


def _operation(name: str) -> tuple[str, bool]:
    """The function behind a name such as `add_` or `__rmod__`, and whether it is reflected."""
    word = name.strip("_")
    has_prefix = name.startswith(("__r", "__i")) and hasattr(Tensor, f"__{word[1:]}__")
    word = word[1:] if has_prefix else word
    return _OTHER_NAMES.get(word, word), has_prefix and name.startswith("__r")


class Promoting(Mode):
    """Inside it, the operands of a call are given one type that ONNX can compute in."""

    def handle(self, call: Call) -> Any:
        operation, is_reflected = _operation(call.name)
        if call.kwargs.get("out") is not None:
            return call.run()
        if operation in _OF_TWO_OPERANDS and _has_two_operands(call, operation):
            return _of_two_operands(call, operation, is_reflected)
        if operation in ("clamp", "clip", "clamp_min", "clamp_max") and call.args:
            return _clamp(call, operation)
        if call.function is torch.where and len(call.args) == 3:
            return _where(call)
        if operation == "masked_fill" and len(call.args) == 3:
            return _masked_fill(call)
        if operation in _JOINS and call.args:
            return _join(call)
        return call.run()


def _has_two_operands(call: Call, operation: str) -> bool:
    """The second argument of `x.max(1)` is an axis."""
    kinds = Tensor if operation in ("max", "min") else _Operand
    return len(call.args) == 2 and all(isinstance(item, kinds) for item in call.args)


def _of_two_operands(call: Call, operation: str, is_reflected: bool) -> Any:
    operands = call.args[::-1] if is_reflected else call.args
    dtype, rounding = common_type(operands), call.kwargs.get("rounding_mode")
    is_true_division = operation == "div" and rounding is None
    if is_true_division and not dtype.is_floating_point:
        dtype = torch.get_default_dtype()
    is_logic = dtype == torch.bool and operation in (*_BITWISE, "eq", "ne")
    is_plain = _have_type(operands, dtype) and (is_logic or dtype not in SMALL_TYPES)
    lacks_in_place_form = operation in _BITWISE and call.written is not None
    has_our_form = operation in _OUR_FORMS and not is_true_division
    # The exporter takes a float64 without axes for a Python number, and makes it float32.
    needs_an_axis = dtype == torch.float64 and not any(map(_has_axes, operands))
    if is_plain and not (lacks_in_place_form or has_our_form or needs_an_axis):
        return call.run()

    function = _OUR_FORMS.get(operation) or getattr(torch, operation)
    cast = [as_type(x, dtype) for x in operands] if is_logic else _for_computing(operands, dtype)
    if needs_an_axis:
        result = function(*(item[None] for item in cast), **call.kwargs)[0]
    else:
        result = function(*cast, **call.kwargs)
    return _delivered(call, result if operation in _COMPARISONS else as_type(result, dtype))


def _delivered(call: Call, result: Tensor) -> Tensor:
    """A call in place keeps the type of the tensor that it writes."""
    target = call.written
    return result if target is None else target.copy_(as_type(result, target.dtype))


def _clamp(call: Call, operation: str) -> Any:
    names = ["max"] if operation == "clamp_max" else ["min", "max"]
    given = {**dict(zip(names, call.args[1:], strict=False)), **call.kwargs}
    bounds = {name: bound for name, bound in given.items() if bound is not None}
    operands = [call.args[0], *bounds.values()]
    dtype = common_type(operands)
    if _have_type(operands, dtype) and dtype not in SMALL_TYPES:
        return call.run()
    input, *limits = _for_computing(operands, dtype)
    return _delivered(call, as_type(input.clamp(**dict(zip(bounds, limits, strict=True))), dtype))


def _where(call: Call) -> Any:
    condition, *operands = call.args
    dtype = common_type(operands)
    is_tensor = [isinstance(item, Tensor) for item in operands]
    if all(is_tensor) and _have_type(operands, dtype) and dtype not in SMALL_TYPES:
        return call.run()
    return as_type(torch.where(condition, *_for_computing(operands, dtype)), dtype)


def _masked_fill(call: Call) -> Any:
    input, mask, value = call.args
    value = as_type(value, input.dtype)
    if input.dtype not in SMALL_TYPES:
        return call.function(input, mask, value)
    filled = torch.where(mask, *_for_computing([value, input], input.dtype))
    return _delivered(call, as_type(filled, input.dtype))


def _join(call: Call) -> Any:
    parts = call.args[0]
    dtype = functools.reduce(torch.promote_types, [part.dtype for part in parts])
    return call.function([as_type(part, dtype) for part in parts], *call.args[1:], **call.kwargs)
