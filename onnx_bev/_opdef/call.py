"""The checked ways to call an operator: once, or again and again as a node of a session."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnx_bev._errors import Error, InputError, OperatorFailed
from onnx_bev._opdef.checks import Check, SizeCheck
from onnx_bev._opdef.inference import TensorType, infer
from onnx_bev._opdef.operator import Operator
from onnx_bev._opdef.shapes import Shape, Sizes
from onnx_bev._opdef.tensors import Array

if TYPE_CHECKING:
    from onnx_bev._compute.context import Context


def widened(array: Array) -> Array:
    """`array` as kernels take it: C-contiguous, aligned, and never float16."""
    dtype = np.float32 if array.dtype == np.float16 else array.dtype
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def _refuse(label: str, problem: str | None) -> None:
    if problem:
        raise InputError(f"{label}: {problem}")


def _labelled(label: str, run: Callable[..., Any], arguments: Sequence[Array | None]) -> Any:
    """Only the kernel can find that an output whose size depends on the data is too large."""
    try:
        return run(*arguments)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    except OperatorFailed as error:
        raise Error(f"{label}: {error}") from error.__cause__


def call(
    op: Operator,
    inputs: Sequence[Array | None],
    attrs: Mapping[str, Any],
    context: Context | None,
    label: str,
) -> tuple[Any, ...]:
    """Call an operator once, checking everything.

    Args:
        op: The operator.
        inputs: In the order of the spec, with None for those that are omitted.
        attrs: The attributes. One that is None counts as omitted.
        context: The kernel's context, or None to call the reference.
        label: How errors name the call.
    """
    pairs = zip(op.inputs, inputs, strict=False)
    given = {spec.name: array for spec, array in pairs if array is not None}
    types = {name: TensorType(array.dtype.name, array.shape) for name, array in given.items()}
    found = infer(op, attrs, types)
    _refuse(label, "; ".join(found.problems))

    arrays = {name: widened(array) for name, array in given.items()}
    for check in op.checks:
        if all(name in arrays for name in check.inputs):
            _refuse(label, check.find(found.sizes, *(arrays[name] for name in check.inputs)))

    arguments = [arrays.get(spec.name) for spec in op.inputs]
    if context is None:
        run = op.part("reference").run
    else:
        run = functools.partial(op.part("kernel").run, context)
    results = _labelled(label, functools.partial(run, **found.attrs), arguments)
    return tuple(
        None if result is None else result.astype(dtype, copy=False)
        for result, dtype in zip(results, found.output_dtypes, strict=True)
    )


class _Accepted(NamedTuple):
    """Shapes of the fed inputs that passed every check, and the sizes that follow from them."""

    shapes: list[Shape]
    sizes: Sizes


class BoundCall:
    """An operator's kernel with its attributes and constant inputs, to be called often.

    What follows from shapes and constants alone is checked only when the shapes change. Arrays
    must be `widened` and of the operator's types. Results may live in buffers of the context.

    Args:
        op: The operator.
        attrs: Its valid attributes, with defaults filled in.
        label: How errors name the node.
        fed: The names of the inputs that each call passes, in order.
        constants: The other inputs that are given.
        context: The kernel's context.
        declared: The inputs' shapes as the model declares them. They are only a hint for speed.
    """

    def __init__(
        self,
        op: Operator,
        attrs: Mapping[str, Any],
        label: str,
        fed: Sequence[str],
        constants: Mapping[str, Array],
        context: Context,
        declared: Mapping[str, Shape | None],
    ) -> None:
        self._op, self._attrs, self._label, self._fed = op, attrs, label, fed
        self._constant_shapes = {name: array.shape for name, array in constants.items()}
        self._accepted: _Accepted | None = None
        slots = {spec.name: slot for slot, spec in enumerate(op.inputs)}
        self._fed_slots = [slots[name] for name in fed]

        self._constant_checks: list[SizeCheck] = []
        self._fed_checks: list[tuple[Check, list[int]]] = []
        for check in op.checks:
            if all(name in constants for name in check.inputs):
                arrays = [constants[name] for name in check.inputs]
                self._constant_checks.append(check.for_constants(*arrays))
            elif all(name in constants or name in fed for name in check.inputs):
                self._fed_checks.append((check, [slots[name] for name in check.inputs]))

        kernel = op.part("kernel")
        self._run = functools.partial(kernel.run, context, **attrs)
        self._arguments = [constants.get(spec.name) for spec in op.inputs]
        prepare = getattr(kernel, "prepare", None)
        if prepare is not None and (prepared := prepare(constants, declared, **attrs)):
            context.prepared = prepared.data
            still_checked = {name for check, _ in self._fed_checks for name in check.inputs}
            for name in set(prepared.replaces) - still_checked:
                self._arguments[slots[name]] = None

    def __call__(self, arrays: Sequence[Array]) -> tuple[Array | None, ...]:
        arguments = self._arguments.copy()
        shapes = []
        for slot, array in zip(self._fed_slots, arrays):  # noqa: B905 - the keyword costs 0.2 us
            arguments[slot] = array
            shapes.append(array.shape)
        accepted = self._accepted  # read once, since another thread may replace it
        if accepted is None or accepted.shapes != shapes:
            accepted = self._accepted = self._check_shapes(shapes)
        for check, slots in self._fed_checks:
            _refuse(self._label, check.find(accepted.sizes, *[arguments[slot] for slot in slots]))
        return _labelled(self._label, self._run, arguments)

    def _check_shapes(self, fed_shapes: list[Shape]) -> _Accepted:
        shapes = self._constant_shapes | dict(zip(self._fed, fed_shapes, strict=True))
        types = {name: TensorType(None, shape) for name, shape in shapes.items()}
        found = infer(self._op, self._attrs, types)
        _refuse(self._label, "; ".join(found.problems))
        for check in self._constant_checks:
            _refuse(self._label, check(found.sizes))
        return _Accepted(fed_shapes, found.sizes)
