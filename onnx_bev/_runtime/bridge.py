"""The Python custom ops of onnxruntime-extensions through which every node runs.

A bridge node's first input is a handle, which the extension passes faster than an attribute. The
real attributes and the constant inputs stay on this side. An exception in a Python op aborts the
process, so a bridge node never raises. It hands the error to `runs`.

An output has one more axis in front, of size 1, for a Squeeze to remove. That copies nothing. After
an error the size is 0, so the Squeeze fails and ends even a run that `runs` cannot stop.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev._extension import PyOp, onnx_op
from onnx_bev._opdef import Array, Operator
from onnx_bev._opdef.shapes import Shape, may_match, show
from onnx_bev._opdef.tensors import elem_type
from onnx_bev._ops.registry import install_with
from onnx_bev._passes.foreign.faults import explain
from onnx_bev._passes.resolving.unknown import PRIVATE_DOMAIN, NodeKind
from onnx_bev._runtime import lifecycle, runs

Runner = Callable[[Sequence[Array]], Sequence[Any]]


class _Result:
    """Hands the extension an array where it would call `.flatten().tolist()`, 200 times slower.

    It copies the bytes unchecked. So the array must be C-contiguous, of the declared type, and no
    larger than `shape`.
    """

    __slots__ = ("array", "shape")

    def __init__(self, array: Array, shape: Shape) -> None:
        self.array = array
        self.shape = shape

    def flatten(self) -> _Result:
        return self

    def tolist(self) -> Array:
        return self.array


@dataclass
class Output:
    """What onnxruntime has been told about an output of a bridge node."""

    dtype: np.dtype[Any]
    declared: Shape | None
    is_direct: bool
    """Whether it has no Squeeze, and goes to the caller, who may have allocated `declared`."""
    _last_shape: Shape | None = None

    def wrap(self, array: Array | None, label: str) -> _Result:
        if array is None:
            return self.placeholder()
        if array.dtype != self.dtype or not array.flags.c_contiguous:
            raise TypeError(f"{label}: the kernel's result has the wrong type or layout")
        shape = array.shape
        if shape != self._last_shape:
            if self.declared is not None and not may_match(shape, self.declared):
                found, declared = show(shape), show(self.declared)
                raise InputError(
                    f"{label}: the result is {found}, but the model declares {declared}"
                )
            self._last_shape = shape
        return _Result(array, shape if self.is_direct else (1, *shape))

    def placeholder(self) -> _Result:
        """A result with no data, in a shape that onnxruntime survives."""
        declared = self.declared or ()
        shape = declared if self.is_direct else (0,) * (1 + len(declared))
        return _Result(np.empty(0, self.dtype), shape)


@dataclass
class Target:
    """What a handle stands for."""

    run: Runner
    outputs: Sequence[Output]
    label: str
    doc_string: str


_targets: dict[int, Target] = {}


def add(target: Target) -> int:
    """Return a handle for `target`, which the caller must `release`."""
    # It is random, so that a saved copy of a private graph never matches a later session's node.
    handle = secrets.randbits(62)
    _targets[handle] = target
    return handle


def runner(handle: int) -> Runner:
    return _targets[handle].run


def release(handles: Sequence[int]) -> None:
    for handle in handles:
        del _targets[handle]


node_kinds: dict[tuple[Operator, int], NodeKind] = {}
"""The bridge node for an operator and a number of fed inputs."""
python_ops: dict[tuple[Any, ...], NodeKind] = {}
"""The same nodes, by all that tells them apart. An operator that is defined again reuses them."""


def operator_behind(op_type: str) -> str | None:
    """The full name of the operator for which an `op_type` stands, if it is a bridge node's."""
    kinds = node_kinds.copy().items()  # another thread may be defining an operator
    return next((op.full_name for (op, _), kind in kinds if kind.op_type == op_type), None)


def _invoke(target: Target, arrays: Sequence[Array]) -> tuple[_Result, ...]:
    if lifecycle.stopping() or runs.current.failure is not None:
        raise lifecycle.Stopped
    pairs = zip(target.outputs, target.run(arrays))  # noqa: B905 - the keyword costs 0.2 us
    return tuple([output.wrap(array, target.label) for output, array in pairs])


def install(op: Operator) -> None:
    """Give an operator its bridge nodes. The registry does this for all that files may hold."""
    dtypes = [np.dtype(spec.types.carrier) for spec in op.outputs]
    unknown = Target(lambda arrays: (), [Output(dtype, None, False) for dtype in dtypes], "", "")

    def python_op(handle: Array, *arrays: Array) -> tuple[_Result, ...]:
        target = unknown
        try:
            target = _targets[handle.item()]
            return _invoke(target, arrays)
        except InputError as error:
            # A new one, because this one's traceback keeps the copies of the inputs alive.
            runs.fail(InputError(explain(str(error), target.doc_string)))
        except BaseException as error:
            runs.fail(error)
        return tuple([output.placeholder() for output in target.outputs])

    def add_python_op(count: int) -> NodeKind:
        # Adding an op to a domain that a live session uses segfaults. So each op has a domain of
        # its own, which never grows, and an operator can be added at any time.
        number = len(python_ops)
        kind = NodeKind(f"{PRIVATE_DOMAIN}{number}", f"{op.name}_{number}", 1)
        onnx_op(
            op_type=f"{kind.domain}::{kind.op_type}",
            inputs=[PyOp.dt_int64, *[PyOp.undefined] * count],
            outputs=[elem_type(dtype.name) for dtype in dtypes],
        )(python_op)
        return kind

    # An omitted input makes a graph invalid here, so there is an op for each number of inputs.
    for count in range(len(op.inputs) + 1):
        key = op.full_name, count, *dtypes
        if key not in python_ops:
            python_ops[key] = add_python_op(count)
        node_kinds[op, count] = python_ops[key]


install_with(install)
