"""The one checked way to call an operator."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_bev._checks import first
from onnx_bev._compute.context import Context
from onnx_bev._errors import InputError
from onnx_bev._shapes import Shape, Sizes
from onnx_bev._spec import Array, Check, Operator, Types

_Plan = tuple[list[Any], Sizes, list[tuple[Check, list[int]]]]


class Call:
    """An operator with valid attributes and, perhaps, some constant inputs, ready to be called often.

    `fed` names the inputs that each call passes, in order. Arrays must be C-contiguous, aligned, of the
    operator's types, and never float16. Results may live in buffers of `context`.
    """

    def __init__(
        self,
        op: Operator,
        attrs: Mapping[str, Any],
        label: str,
        fed: Sequence[str],
        constants: Mapping[str, Array],
        context: Context | None,
        declared: Mapping[str, Shape | None] | None = None,
    ) -> None:
        """With no `context`, calls go to the reference. The `declared` shapes are only a hint for speed."""
        self.label = label
        self._op, self._attrs, self._fed, self._constants = op, attrs, fed, constants
        self._slots = {tensor.name: slot for slot, tensor in enumerate(op.inputs)}
        self._fed_slots = [self._slots[name] for name in fed]
        self._template = [constants.get(tensor.name) for tensor in op.inputs]
        self._plan: _Plan | None = None
        if context is None:
            self._run = functools.partial(op.part("reference").run, **attrs)
        else:
            kernel = op.part("kernel")
            if constants and hasattr(kernel, "prepare"):
                context.prepared = kernel.prepare(constants, declared or {})
            self._run = functools.partial(kernel.run, context, **attrs)

    def __call__(self, arrays: Sequence[Array]) -> tuple[Array | None, ...]:
        inputs = self._template.copy()
        shapes = []
        for slot, array in zip(self._fed_slots, arrays):  # noqa: B905 - the keyword costs 0.2 us
            inputs[slot] = array
            shapes.append(array.shape)
        plan = self._plan
        if plan is None or plan[0] != shapes:
            plan = self._plan = self._make_plan(shapes)
        for check, slots in plan[2]:
            self._refuse(check.find(plan[1], *[inputs[slot] for slot in slots]))
        return self._run(*inputs)

    def _make_plan(self, shapes: list[Any]) -> _Plan:
        """Check all that follows from the shapes and the constants; list the checks left for each call."""
        given = {name: array.shape for name, array in self._constants.items()}
        given.update(zip(self._fed, shapes, strict=True))
        sizes = self._op.infer_sizes(self._attrs, given)
        self._refuse("; ".join(sizes.problems))
        left = []
        for check in self._op.checks:
            if all(name in self._constants for name in check.inputs):
                self._refuse(check.find(sizes, *(self._constants[name] for name in check.inputs)))
            elif all(name in given for name in check.inputs):
                left.append((check, [self._slots[name] for name in check.inputs]))
        return shapes, sizes, left

    def _refuse(self, problem: str | None) -> None:
        if problem:
            raise InputError(f"{self.label}: {problem}")


def widened(array: Array) -> Array:
    """`array` as kernels take it."""
    return np.require(array, np.float32 if array.dtype == np.float16 else array.dtype, ["C", "A", "E"])


def call(
    op: Operator,
    inputs: Sequence[Array | None],
    attrs: Mapping[str, Any],
    context: Context | None,
    label: str,
) -> tuple[Any, ...]:
    """Call an operator once, checking everything. Attributes that are None count as omitted."""
    given = {t.name: array for t, array in zip(op.inputs, inputs, strict=False) if array is not None}
    attrs, problems = op.parse_attributes({name: value for name, value in attrs.items() if value is not None})
    dtypes, type_problems = op.infer_types({name: array.dtype.name for name, array in given.items()})
    if problems or type_problems:
        raise InputError(f"{label}: {'; '.join(problems + type_problems)}")
    results = Call(op, attrs, label, list(given), {}, context)([widened(array) for array in given.values()])
    return tuple(
        None if result is None else result.astype(dtype, copy=False)
        for result, dtype in zip(results, dtypes, strict=True)
    )


def coerce(op: Operator, values: Sequence[Any], label: str) -> list[Array | None]:
    """Turn array-likes into arrays of the operator's types. Floats may round; integers never wrap."""
    arrays: list[Array | None] = []
    for tensor, value in zip(op.inputs, values, strict=True):
        try:
            arrays.append(None if value is None else np.asarray(value))
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{label}: input {tensor.name!r} is not an array: {error}") from None

    def common(types: Types) -> str:
        """Arrays that agree on an allowed type keep it, and scalars follow them."""
        seen = {
            array.dtype.name
            for tensor, array in zip(op.inputs, arrays, strict=True)
            if tensor.types == types and array is not None and array.ndim
        }
        return seen.pop() if len(seen) == 1 and seen <= set(types.dtypes) else types.dtypes[-1]

    return [
        None if array is None else convert(array, np.dtype(common(tensor.types)), tensor.name, label)
        for tensor, array in zip(op.inputs, arrays, strict=True)
    ]


def convert(array: Array, dtype: np.dtype[Any], name: str, label: str) -> Array:
    """Convert input `name` to `dtype`, refusing what would change an integer."""
    if array.dtype == dtype or array.size == 0:
        return array.astype(dtype, copy=False)
    if array.dtype.kind not in ("biuf" if dtype.kind == "f" else "biu"):
        raise InputError(f"{label}: input {name!r} is {array.dtype}, expected {dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(dtype, order="C")
    if dtype.kind != "f" and (changed := converted != array).any():
        raise InputError(f"{label}: {first(name, array, changed)}, which does not fit {dtype}")
    return converted
