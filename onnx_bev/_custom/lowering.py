"""The `op` and the values that a user's lowering works with.

They offer ONNX's operators, ours, and Python's arithmetic, and nothing else of the tracer.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import onnx
import onnx_ir as ir

from onnx_bev._custom.calling import describe, keywords, one_for_each
from onnx_bev._errors import OperatorFailed, suggest
from onnx_bev._opdef import DOMAIN, Operator
from onnx_bev._opdef.inference import infer
from onnx_bev._ops.registry import operators
from onnx_bev._tracing import Term, Trace


def _operator(op_type: str) -> Callable[..., Value]:
    return lambda self, *other: _standard_node(self._term.trace, op_type, self, *other)


def _reflected(op_type: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: _standard_node(self._term.trace, op_type, other, self)


class Value:
    """A tensor of the lowered graph."""

    __array_ufunc__ = None  # makes `array + value` call `__radd__`

    def __init__(self, term: Term) -> None:
        self._term = term

    __add__, __radd__ = _operator("Add"), _reflected("Add")
    __sub__, __rsub__ = _operator("Sub"), _reflected("Sub")
    __mul__, __rmul__ = _operator("Mul"), _reflected("Mul")
    __truediv__, __rtruediv__ = _operator("Div"), _reflected("Div")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")
    __neg__, __invert__ = _operator("Neg"), _operator("Not")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("== and != add no node; use op.Equal")

    def __bool__(self) -> NoReturn:
        raise TypeError("a lowering cannot branch on a tensor; use op.Where")


class Builder:
    """`op.Gather(x, [0], axis=1)` adds a node, and returns its output or a tuple of them."""

    def __init__(self, g: Trace) -> None:
        self._g = g

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type in operators():
            return functools.partial(_our_node, self._g, operators()[op_type])
        if onnx.defs.has(op_type, self._g.opset, ""):
            return functools.partial(_standard_node, self._g, op_type)
        names = [item.name for item in onnx.defs.get_all_schemas() if item.domain in ("", DOMAIN)]
        raise AttributeError(
            f"neither ONNX's opset {self._g.opset} nor onnx_bev has an operator {op_type!r}"
            f"{suggest(op_type, set(names) - {op_type})}"
        )


def _wrapped(terms: Sequence[Term]) -> Any:
    return Value(terms[0]) if len(terms) == 1 else tuple(map(Value, terms))


def _standard_node(g: Trace, op_type: str, /, *inputs: Any, outputs: int = 0, **attrs: Any) -> Any:
    """A Python number or list takes the type of a tensor that must have the same type as it."""
    schema = onnx.defs.get_schema(op_type, g.opset)
    variables = [formal.type_str for formal in schema.inputs]
    variables += variables[-1:] * len(inputs)  # the last input may stand for any number
    pairs = list(zip(inputs, variables, strict=False))
    tensors = {variable: item._term for item, variable in pairs if isinstance(item, Value)}

    def operand(item: Any, variable: str) -> Any:
        if isinstance(item, Value):
            return item._term
        if isinstance(item, int | float | list | tuple) and variable in tensors:
            return g.CastLike(np.array(item), tensors[variable])
        return item

    operands = [operand(*pair) for pair in pairs]
    return _wrapped(g.op(op_type, *operands, outputs=outputs or schema.min_output, **attrs))


def _our_node(g: Trace, op: Operator, /, *inputs: Any, **attrs: Any) -> Any:
    """The node is checked in full once it is in the model. Here its attributes get their types."""
    found = infer(op, attrs, {}, complete=False)
    if len(inputs) > len(op.inputs):
        found.problems.append(f"it got {len(inputs)} inputs, expected {len(op.inputs)}")
    if found.problems:
        raise TypeError(f"op.{op.name}: {'; '.join(found.problems)}")

    operands = []
    for spec, item in zip(op.inputs, inputs, strict=False):
        is_literal = isinstance(item, int | float | list | tuple)
        operands.append(np.array(item, spec.types.widest) if is_literal else item)
    operands = [item._term if isinstance(item, Value) else item for item in operands]
    typed = {
        item.name: ir.Attr(item.name, ir.AttributeType[item.kind.onnx_type], found.attrs[item.name])
        for item in op.attributes
        if attrs.get(item.name) is not None
    }
    return _wrapped(g.op(op.name, *operands, outputs=len(op.outputs), domain=DOMAIN, **typed))


def build(
    op: Operator, function: Callable[..., Any], g: Trace, /, *inputs: Term | None, **attrs: Any
) -> list[Term]:
    values = [None if term is None else Value(term) for term in inputs]
    try:
        returned = function(Builder(g), *values, **keywords(op.attributes, attrs))
    except (Exception, SystemExit) as error:
        raise OperatorFailed(f"its lowering raised {describe(error)}") from error
    results = one_for_each(returned, len(op.outputs))
    if results is None or not all(_is_of(g, result) for result in results):
        raise OperatorFailed("its lowering must return a result of `op` for each output")
    return [result._term for result in results]


def _is_of(g: Trace, result: Any) -> bool:
    return isinstance(result, Value) and result._term.trace is g
