"""Nodes that fail a lowered file's run on the inputs that the session refuses.

The spec's shape patterns are tested here, for every operator. Its rule and its value checks are
Python, so `lowering.check` says them again in terms of `RunChecks`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx_bev._opdef import MAX_ELEMENTS, Operator, TensorSpec
from onnx_bev._opdef.shapes import Shape, known, show
from onnx_bev._tracing import Term, Trace

_LOW_BITS = 2**12

Size = int | Term
"""A number where the model fixes it, and else an int64 vector of one element."""


class RunChecks:
    """The checks of one node. They run in the order in which they are added.

    Args:
        g: The trace of the lowering.
        inputs: The given inputs, by their names in the spec.
        shapes: Their shapes, as far as the model fixes them.
        attrs: The node's attributes.

    Attributes:
        sizes: The attributes, and the sizes that the inputs' patterns name.
    """

    def __init__(
        self,
        g: Trace,
        inputs: Mapping[str, Term],
        shapes: Mapping[str, Shape | None],
        attrs: Mapping[str, Any],
    ) -> None:
        self.g, self.inputs = g, inputs
        self.sizes: dict[str, Any] = dict(attrs)
        self._shapes = shapes
        self._zero: Term | None = None

    def size(self, name: str, axis: int) -> Size:
        """The length of an input's axis."""
        shape, term = self._shapes[name], self.inputs[name]
        if shape is not None and known(shape[axis]):
            return shape[axis]
        return self.g.Shape(term, start=-1) if axis == -1 else term.size(axis)

    def elements(self, name: str) -> Size:
        shape = self._shapes[name]
        if shape is not None and known(*shape):
            return int(np.prod(shape))
        return self.g.Size(self.inputs[name]).reshape(1)

    def require(self, holds: Term | bool, message: str) -> None:
        """Fail unless a single bool is true. One that is known already adds no node."""
        if holds is not True:
            self._zero = self.g.require(self.g.term(holds), message, after=self._zero)

    def refuse(self, wrong: Term, message: str) -> None:
        """Fail if any element is true."""
        self.require(self.g.where_true(wrong.reshape(-1)).size().equals(0), message)

    def equal(self, size: Size, other: Size) -> Term | bool:
        return size == other if known(size, other) else self.g.Equal(size, other)

    def finite(self, name: str) -> None:
        """As `checks.finite`."""
        if self.inputs[name].constant is None:
            is_finite = self.g.Abs(self.inputs[name]) < np.inf
            self.refuse(~is_finite, f"input {name!r} must be finite")

    def counts(self, name: str, total: str, what: str) -> None:
        """As `checks.counts`."""
        self.require_sum(
            self.inputs[name],
            self.sizes[total],
            f"input {name!r} must hold counts that add up to the number of {what}",
        )

    def require_sum(self, counts: Term, total: Size, message: str) -> None:
        """No int64 count is negative, and they add up to `total`."""
        g = self.g
        counts = g.vector(0, counts)
        # OpenVINO sums in float32, so the high and the low bits are summed apart. CumSum is exact
        # there, but it cannot compile a check that follows a CumSum of constants.
        high = counts / _LOW_BITS
        high_sum, low_sum = g.ReduceSum(high), g.ReduceSum(counts - high * _LOW_BITS)
        adds_up = (high_sum < 2**31 // _LOW_BITS) & (high_sum * _LOW_BITS + low_sum).equals(total)
        self.refuse(g.Concat((counts < 0) | (counts > total), ~adds_up, axis=0), message)

    def indexes(self, name: str, stop: Size, what: str, least: int | None = 0) -> None:
        """As `checks.indexes`: every element of an int32 input is from `least` to below `stop`."""
        g, values = self.g, self.inputs[name]
        if values.constant is not None:
            if known(stop) or not values.constant.size:
                return  # it was checked when the model was read
            values = g.term(values.constant.max())
        is_outside = values > g.Min(g.vector(stop) - 1, [2**31 - 1]).to(np.int32)
        if least is not None:
            is_outside = is_outside | (values < np.int32(least))
        self.refuse(is_outside, f"input {name!r} must index the {what}")

    def input_shapes(self, op: Operator) -> None:
        """The inputs fit their patterns. This fills `sizes`."""
        for spec in op.inputs:
            if spec.name in self.inputs and spec.shape is not None:
                self._match(spec)

    def _match(self, spec: TensorSpec) -> None:
        assert spec.shape is not None
        axes = [(-1, spec.shape[-1])] if "..." in spec.shape else enumerate(spec.shape)
        tests = []
        for axis, expected in axes:
            size = self.size(spec.name, axis)
            if isinstance(expected, int):
                tests.append(self.equal(size, expected))
            elif expected in self.sizes:
                tests.append(self.equal(size, self.sizes[expected]))
            else:
                self.sizes[expected] = size
        if open_tests := [self.g.term(test) for test in tests if test is not True]:
            message = f"input {spec.name!r} must have the shape {show(spec.shape)}"
            self.require(functools.reduce(operator.and_, open_tests), message)

    def output_shapes(self, op: Operator) -> None:
        """No output whose sizes follow from the inputs' is too large."""
        for spec in op.outputs:
            sizes = [
                self.sizes.get(size) if isinstance(size, str) else size for size in spec.shape or ()
            ]
            if len(sizes) > 1 and not known(*sizes) and not any(size is None for size in sizes):
                elements = self.g.ReduceProd(self.g.vector(*sizes).to(np.float32))
                message = f"output {spec.name!r} exceeds 2^31 elements"
                self.require(elements <= float(MAX_ELEMENTS), message)

    def passed(self, term: Term) -> Term:
        """The same values, once the checks so far have passed. Its type must be known."""
        if self._zero is None:
            return term
        assert term.value.dtype is not None
        result = term - self._zero.to(term.value.dtype.numpy())
        result.value.dtype = term.value.dtype
        return result

    def passed_inputs(self) -> dict[str, Term]:
        """The inputs for the lowering, of which enough wait for the checks.

        Waiting costs a copy. Indices and counts are what could do harm, and every result depends
        on them. So floats wait only where no integers are fed.
        """
        fed = {name: term for name, term in self.inputs.items() if term.constant is None}
        integers = {name: term for name, term in fed.items() if _is_index(term)}
        floats = {name: term for name, term in fed.items() if _is_float(term)}
        waiting = integers or floats or fed
        return {**self.inputs, **{name: self.passed(term) for name, term in waiting.items()}}


def _is_index(term: Term) -> bool:
    return term.value.dtype is not None and term.value.dtype.numpy().kind == "i"


def _is_float(term: Term) -> bool:
    return term.value.dtype is not None and term.value.dtype.is_floating_point()
