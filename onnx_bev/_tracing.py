"""Writing ONNX subgraphs as Python expressions, on an onnx-ir tape.

Python ints become int64 constants and floats float32; use NumPy scalars for other types.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_bev._spec import Array

_END = 2**62


def data_type(dtype: Any) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))


def _operator(op_type: str, swap: bool = False) -> Callable[[Term, Any], Term]:
    return lambda self, other: self.trace.op(op_type, *((other, self) if swap else (self, other)))


class Term:
    """A value of a trace. `constant` holds its data where the model fixes it."""

    __array_ufunc__ = None  # NumPy scalars on the left defer to us

    def __init__(self, trace: Trace, value: ir.Value, constant: Array | None = None) -> None:
        self.trace, self.value, self.constant = trace, value, constant

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swap=True)
    __truediv__ = _operator("Div")
    __lt__, __gt__, equals = _operator("Less"), _operator("Greater"), _operator("Equal")
    __le__, __ge__ = _operator("LessOrEqual"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")

    def __invert__(self) -> Term:
        return self.trace.Not(self)

    def __neg__(self) -> Term:
        return self.trace.Neg(self)

    def to(self, dtype: Any) -> Term:
        if self.value.dtype == data_type(dtype):
            return self
        result = self.trace.Cast(self, to=int(data_type(dtype)))
        result.value.dtype = data_type(dtype)
        return result

    def size(self, axis: int = 0) -> Term:
        """The length of an axis, as a vector of one element."""
        return self.trace.Gather(self.trace.Shape(self), [axis])

    def reshape(self, *dims: Any) -> Term:
        """Traced sizes may be zero, which needs opset 14 and rules out -1 beside them."""
        if any(isinstance(dim, Term) for dim in dims):
            return self.trace.Reshape(self, self.trace.vector(*dims), allowzero=1)
        return self.trace.Reshape(self, np.array(dims, np.int64))

    def take(self, indices: Any, axis: int = 0) -> Term:
        return self.trace.Gather(self, indices, axis=axis)

    def cut(self, start: Any, stop: Any = _END, axis: int = 0) -> Term:
        return self.trace.Slice(self, self.trace.vector(start), self.trace.vector(stop), [axis])

    def new_axis(self, *axes: int) -> Term:
        return self.trace.Unsqueeze(self, list(axes))


class Trace:
    """Records nodes: `g.Gather(x, [0], axis=1)` adds one and returns its output."""

    def __init__(self, prefix: str) -> None:
        self.tape = ir.tape.Tape()
        self._names = (f"{prefix}/{number}" for number in itertools.count())

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return lambda *inputs, **attrs: self.op(op_type, *inputs, **attrs)

    def op(self, op_type: str, *inputs: Any, outputs: int = 0, domain: str = "", **attrs: Any) -> Any:
        """Add a node. Returns its output, or a list of them if `outputs` gives their number."""
        values = [None if item is None else self.term(item).value for item in inputs]
        results = [ir.Value(name=next(self._names)) for _ in range(outputs or 1)]
        name = f"{results[0].name}_{op_type}"
        self.tape.op_multi_out(op_type, values, attrs, outputs=results, domain=domain, name=name)
        terms = [Term(self, value) for value in results]
        return terms if outputs else terms[0]

    def term(self, item: Any) -> Term:
        if isinstance(item, Term):
            return item
        if isinstance(item, ir.Value):
            return Term(self, item)
        array = np.asarray(item)
        if not isinstance(item, np.ndarray | np.generic) and array.dtype.kind != "b":
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        term = self.op("Constant", value=ir.tensor(array))
        term.constant, term.value.dtype = array, data_type(array.dtype)
        return term

    def placeholder(self, dtype: Any = None, shape: Sequence[Any] | None = None) -> Term:
        """An input for a subgraph or a function."""
        return Term(self, ir.val(next(self._names), None if dtype is None else data_type(dtype), shape))

    def vector(self, *parts: Any) -> Term:
        """Join ints and int64 vectors."""
        terms = [self.term(part if isinstance(part, Term) else [part]) for part in parts]
        return terms[0] if len(terms) == 1 else self.Concat(*terms, axis=0)

    def full(self, dims: Sequence[Any], value: Any) -> Term:
        return self.Expand(value, self.vector(*dims))

    def arange(self, stop: Term) -> Term:
        return self.Range(0, stop.reshape(), 1)

    def unwrapped(self, indices: Term) -> Term:
        """int64 indices whose negative ones, which Gather would wrap, lie far out of range instead."""
        indices = indices.to(np.int64)
        return self.Where(indices < 0, 2**31 - 2, indices)

    def segments(self, counts: Term, total: Term) -> Term:
        """For each of `total` elements, the number of the int64 count that covers it (opset 16)."""
        ends = self.CumSum(counts, 0)
        marks = self.ScatterElements(self.full([total + 1], 0), ends, self.Expand(1, ends.size()), reduction="add")
        return self.CumSum(marks, 0).cut(0, total)

    def loop(
        self,
        count: Any,
        body: Callable[..., Sequence[Term]],
        carried: Sequence[tuple[Any, Any, int]] = (),
        stacked: Sequence[tuple[Any, int]] = (),
        go_on: Any = True,
    ) -> list[Term]:
        """A Loop. `carried` lists (start, dtype, rank), and `stacked` the (dtype, rank) of each step's extras.

        `body(step, *carried)` returns the carried values, then the extras. If `go_on` is traced, the body
        returns its next value first.
        """
        types = [(bool, 0), *(item[1:] for item in carried), *stacked]
        inputs = [self.placeholder(np.int64, [])]
        inputs += [self.placeholder(dtype, [None] * rank) for dtype, rank in types[: 1 + len(carried)]]
        outer, self.tape = self.tape, ir.tape.Tape()
        results = [*([] if isinstance(go_on, Term) else inputs[1:2]), *body(inputs[0], *inputs[2:])]
        outputs = [self.Identity(result).value for result in results]
        for value, (dtype, rank) in zip(outputs, types, strict=True):
            value.dtype, value.shape = data_type(dtype), ir.Shape([None] * rank)
        graph = ir.Graph([term.value for term in inputs], outputs, nodes=self.tape.nodes, name=next(self._names))
        self.tape = outer
        starts = [item[0] for item in carried]
        return self.Loop(self.term(count).reshape(), go_on, *starts, body=graph, outputs=len(types) - 1)
