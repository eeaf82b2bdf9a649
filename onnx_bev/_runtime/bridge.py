"""The Python custom ops of onnxruntime-extensions through which every node runs.

A bridge node's first input is a handle, which the extension passes faster than an attribute. The real
attributes and the constant inputs stay on this side.
It never raises. Its last output is a status: zero, or a ticket under which the exception waits here.
"""

from __future__ import annotations

import collections
import itertools
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnxruntime_extensions import PyOp, onnx_op

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array, Operator
from onnx_bev._opdef.shapes import Shape, show
from onnx_bev._opdef.tensors import elem_type
from onnx_bev._ops.registry import OPERATORS
from onnx_bev._passes.sites import PRIVATE_DOMAIN
from onnx_bev._runtime import lifecycle
from onnx_bev._runtime.padding import Runner

_FIRST_TICKET = 7_000_000_000_000
_KEPT_TICKETS = 4096
"""A ticket goes unclaimed when another node of the same run fails first."""


class _Result:
    """Hands the extension an array where it would call `.flatten().tolist()`, 200 times slower.

    It copies the bytes unchecked, so the array must be C-contiguous, of the declared type, and no larger
    than `shape`.
    """

    __slots__ = ("array", "shape")

    def __init__(self, array: Array, shape: Shape) -> None:
        self.array, self.shape = array, shape

    def flatten(self) -> _Result:
        return self

    def tolist(self) -> Array:
        return self.array


@dataclass
class Target:
    """What a handle stands for."""

    call: Runner
    label: str
    fixed_shapes: Sequence[Shape | None]
    """For outputs that the user may have allocated, the only shape that onnxruntime survives."""
    note: str


_targets: dict[int, Target] = {}
_failures: collections.OrderedDict[int, BaseException] = collections.OrderedDict()
_tickets = itertools.count(_FIRST_TICKET)
_OK = _Result(np.zeros((), np.int64), ())


def add(target: Target) -> int:
    handle = secrets.randbits(
        62
    )  # a saved copy of the private graph must never match a later session
    _targets[handle] = target
    return handle


def release(handles: Sequence[int]) -> None:
    for handle in handles:
        del _targets[handle]


def claim(error: BaseException) -> BaseException | None:
    """The exception behind an error of onnxruntime's, if one of our guards caused it."""
    for number in re.findall(r"idx=(\d{13})", str(error)):
        if failure := _failures.pop(int(number), None):
            return failure
    return None


def op_type(op: Operator, inputs: int) -> str:
    return f"{op.name}_{op.since}_{inputs}"


def _register(op: Operator) -> None:
    dtypes = [np.dtype(tensor.types.widest) for tensor in op.outputs]
    blanks = [np.empty(0, dtype) for dtype in dtypes]

    def invoke(handle: Array, *arrays: Array) -> tuple[_Result, ...]:
        target = None
        try:
            target = _targets[handle.item()]
            if lifecycle.stopping():
                raise SystemExit
            results = []
            for result, blank, fixed in zip(target.call(arrays), blanks, target.fixed_shapes):  # noqa: B905
                if result is None:
                    result = blank
                elif result.dtype != blank.dtype or not result.flags.c_contiguous:
                    raise TypeError(
                        f"{target.label}: the kernel's result has the wrong type or layout"
                    )
                elif fixed is not None and result.shape != fixed:
                    raise InputError(
                        f"{target.label}: the result is {show(result.shape)}, but the model declares {show(fixed)}"
                    )
                results.append(_Result(result, result.shape))
            return (*results, _OK)
        except BaseException as error:
            if target and isinstance(error, InputError):
                error = InputError(
                    f"{error}{target.note}"
                )  # without the traceback, which holds the inputs
            ticket = next(_tickets)
            _failures[ticket] = error
            if len(_failures) > _KEPT_TICKETS:
                _failures.popitem(last=False)
            shapes = target.fixed_shapes if target else [None] * len(blanks)
            dummies = [
                _Result(blank, fixed or (0,)) for blank, fixed in zip(blanks, shapes, strict=True)
            ]
            return (*dummies, _Result(np.array(ticket, np.int64), ()))

    for count in range(len(op.inputs) + 1):
        onnx_op(
            op_type=f"{PRIVATE_DOMAIN}::{op_type(op, count)}",
            inputs=[PyOp.dt_int64, *[PyOp.undefined] * count],
            outputs=[*(elem_type(dtype.name) for dtype in dtypes), PyOp.dt_int64],
        )(invoke)


# All at once, under the import lock: adding an operator to a domain that a live session uses segfaults.
for _op in OPERATORS:
    _register(_op)
