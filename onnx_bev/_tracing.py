"""Writing ONNX subgraphs as Python expressions, on an onnx-ir tape.

Python ints become int64 constants and floats float32; use NumPy scalars for other types.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import onnx
import onnx_ir as ir

from onnx_bev._errors import suggest
from onnx_bev._opdef import Array

END = 2**62
"""A Slice stops at the end of its axis if it is told to go further."""
_INTEGER_MAX_OPSET = 12
REFUSAL = " refuses the run: "
"""In the name of a node from `Trace.require`, this comes before the message."""


def data_type(dtype: Any) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))


def _operator(op_type: str) -> Callable[[Term, Any], Term]:
    return lambda self, other: self.trace.op(op_type, self, other)


def _reflected(op_type: str) -> Callable[[Term, Any], Term]:
    return lambda self, other: self.trace.op(op_type, other, self)


class Term:
    """A value of a trace. `constant` holds its data where the model fixes it."""

    __array_ufunc__ = None  # makes `numpy_scalar + term` call `__radd__`

    def __init__(self, trace: Trace, value: ir.Value, constant: Array | None = None) -> None:
        self.trace = trace
        self.value = value
        self.constant = constant

    __add__, __radd__ = _operator("Add"), _reflected("Add")
    __sub__, __rsub__ = _operator("Sub"), _reflected("Sub")
    __mul__, __rmul__ = _operator("Mul"), _reflected("Mul")
    __truediv__ = _operator("Div")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")
    equals = _operator("Equal")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("== and != do not trace; use `equals`, or `is` to compare Terms")

    def __bool__(self) -> NoReturn:
        raise TypeError("a Term has no value while tracing; use Where, or test `is None`")

    def __floordiv__(self, divisor: Any) -> Term:
        """Python's `//`, for int64 and a positive divisor. Use `/` for floats only.

        OpenVINO's Div and Mod work in float32, so a quotient may be off by a hundred. Its sums and
        products are exact, and the remainder is then small enough to tell by how much.
        """
        if isinstance(divisor, int) and divisor == 1:
            return self
        rough = self / divisor
        close = rough + (self - rough * divisor) / divisor
        rest = self - close * divisor
        return close + (rest >= divisor).to(np.int64) - (rest < 0).to(np.int64)

    def divided_by(self, divisor: Any) -> Term:
        """`/` for float32, where the last bit matters because it decides a point's cell.

        OpenVINO multiplies by the inverse, which may be a bit or two off. That moves a point on a
        cell's edge, and KITTI's coordinates are whole millimetres. So this adds the quotient of
        what is left over. Where `/` has rounded correctly, that is too small to change anything.
        """
        g = self.trace
        divisor = g.term(divisor)
        rough = self / divisor
        product = rough * divisor
        correction = ((self - product) - _lost_in_product(rough, divisor, product)) / divisor
        return rough + g.Where(g.Abs(correction) < np.inf, correction, 0.0)

    def __invert__(self) -> Term:
        return self.trace.Not(self)

    def __neg__(self) -> Term:
        return self.trace.Neg(self)

    def to(self, dtype: Any) -> Term:
        """A Cast, unless the type is known to be right already."""
        if self.value.dtype == data_type(dtype):
            return self
        result = self.trace.Cast(self, to=int(data_type(dtype)))
        result.value.dtype = data_type(dtype)
        return result

    def size(self, axis: int = 0) -> Term:
        """The length of an axis, counted from 0, as a vector of one element."""
        if self.trace.opset >= 15:  # onnxruntime 1.24 takes the Gather's result for a scalar
            return self.trace.Shape(self, start=axis, end=axis + 1)
        return self.trace.Gather(self.trace.Shape(self), [axis])

    def reshape(self, *dims: Any) -> Term:
        """A Reshape. Traced sizes rule out a -1, and from opset 14 on they may be zero."""
        if not any(isinstance(dim, Term) for dim in dims):
            return self.trace.Reshape(self, np.array(dims, np.int64))
        attrs = {"allowzero": 1} if self.trace.opset >= 14 else {}
        return self.trace.Reshape(self, self.trace.vector(*dims), **attrs)

    def take(self, indices: Any, axis: int = 0) -> Term:
        return self.trace.Gather(self, indices, axis=axis)

    def cut(self, start: Any, stop: Any = END, axis: int = 0) -> Term:
        """`[start:stop]` along one axis."""
        return self.trace.Slice(self, self.trace.vector(start), self.trace.vector(stop), [axis])

    def new_axis(self, *axes: int) -> Term:
        if self.trace.opset < 13:
            return self.trace.Unsqueeze(self, axes=list(axes))
        return self.trace.Unsqueeze(self, list(axes))

    def without_axis(self, axis: int) -> Term:
        """Remove an axis of size 1."""
        if self.trace.opset < 13:
            return self.trace.Squeeze(self, axes=[axis])
        return self.trace.Squeeze(self, [axis])

    def transpose(self, *axes: int) -> Term:
        return self.trace.Transpose(self, perm=list(axes))


def _halves(x: Term) -> tuple[Term, Term]:
    """Two float32 of 12 bits each that add up to `x`, so their products are exact (Veltkamp)."""
    scaled = x * float(2**12 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _lost_in_product(a: Term, b: Term, product: Term) -> Term:
    """The exact `a * b`, less the rounded `product` (Dekker)."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low


class Carried(NamedTuple):
    """A value that each step of a Loop hands to the next."""

    start: Term
    dtype: Any
    rank: int


class Stacked(NamedTuple):
    """A value that each step of a Loop adds to a stack."""

    dtype: Any
    rank: int


class Trace:
    """Records nodes: `g.Gather(x, [0], axis=1)` adds one and returns its output."""

    def __init__(self, prefix: str, opset: int = 18) -> None:
        self.opset = opset
        self.tape = ir.tape.Tape()
        self._names = (f"{prefix}/{number}" for number in itertools.count())

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        _require_standard(op_type)
        return lambda *inputs, **attrs: self.op(op_type, *inputs, **attrs)

    def op(
        self, op_type: str, *inputs: Any, outputs: int = 0, domain: str = "", **attrs: Any
    ) -> Any:
        """Add a node. Returns its output, or a list of them if `outputs` gives their number."""
        if not domain:
            _require_standard(op_type)
        values = [None if item is None else self.term(item).value for item in inputs]
        results = [ir.Value(name=next(self._names)) for _ in range(outputs or 1)]
        name = f"{results[0].name}_{op_type}"
        self.tape.op_multi_out(op_type, values, attrs, outputs=results, domain=domain, name=name)
        terms = [Term(self, value) for value in results]
        return terms if outputs else terms[0]

    def term(self, item: Any) -> Term:
        """`item` as a Term. Numbers, lists and arrays become constants."""
        if isinstance(item, Term):
            return item
        if isinstance(item, ir.Value):
            return Term(self, item)
        array = np.asarray(item)
        if not isinstance(item, np.ndarray | np.generic) and array.dtype != bool:
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        term = self.op("Constant", value=ir.tensor(array))
        term.constant = array
        term.value.dtype = data_type(array.dtype)
        return term

    def vector(self, *parts: Any) -> Term:
        """Join ints and int64 vectors."""
        terms = [self.term(part if isinstance(part, Term) else [part]) for part in parts]
        return terms[0] if len(terms) == 1 else self.Concat(*terms, axis=0)

    def full(self, dims: Sequence[Any], value: Any) -> Term:
        return self.Expand(value, self.vector(*map(self._not_negative, dims)))

    def _not_negative(self, size: Any) -> Any:
        """OpenVINO compiles no Expand unless it can prove that the sizes are at least 0."""
        is_traced = isinstance(size, Term)
        return self.Max(size, [0]) if is_traced and self.opset >= _INTEGER_MAX_OPSET else size

    def arange(self, stop: Term) -> Term:
        return self.Range(0, stop.reshape(), 1)

    def where_true(self, flags: Term) -> Term:
        """The positions at which a vector is true."""
        return self.NonZero(flags).reshape(-1)

    def require(self, holds: Term, message: str, after: Term | None = None) -> Term:
        """An int64 0, from a node that fails the run unless the single bool `holds` is true.

        ONNX has no assertion, and some runtimes let a Gather out of range pass. But none reshapes
        two elements into one, and their errors name the node, so its name carries the message.
        Subtract the result from values that the outputs need, or else the check is pruned.
        A size will not do, since OpenVINO works sizes out for itself.
        `after` is the result of a check that must come first.
        """
        fails = ~holds.reshape(1)
        # `after` cannot go into the Reshape's shape: OpenVINO puts -1 for a computed one. It makes
        # the Concat's newest input, which onnxruntime computes first.
        true = [True] if after is None else after.equals([0])
        positions = self.NonZero(self.Concat(true, fails, axis=0))  # [[0]], or [[0, 1]] if it fails
        zero = self.Reshape(positions, [1])
        zero.value.producer().name = f"{zero.value.name}{REFUSAL}{message}"
        return zero.take(0)  # onnxruntime would merge a Reshape here with that one, and rename it

    def segments(self, counts: Term, total: Term) -> Term:
        """`np.repeat(range(len(counts)), counts)`, for int64 counts that add up to `total`.

        It marks where each segment ends, and counts the marks up to each element. Needs opset 16.
        """
        ends = self.CumSum(counts, 0)
        ones = self.Expand(1, ends.size())
        marks = self.ScatterElements(self.full([total + 1], 0), ends, ones, reduction="add")
        return self.CumSum(marks, 0).cut(0, total)

    def loop(
        self,
        count: Any,
        body: Callable[..., Sequence[Term]],
        carried: Sequence[Carried] = (),
        stacked: Sequence[Stacked] = (),
        stops_early: bool = False,
    ) -> list[Term]:
        """A Loop of at most `count` steps. Returns the last carried values, then the stacks.

        `body(step, *carried)` returns the next carried values, then those to stack. With
        `stops_early`, it returns whether to go on before all of those.
        """
        step, go_on = self._body_input(np.int64, 0), self._body_input(bool, 0)
        state = [self._body_input(item.dtype, item.rank) for item in carried]

        outer_tape, self.tape = self.tape, ir.tape.Tape()
        results = list(body(step, *state))
        if not stops_early:
            results.insert(0, go_on)
        kinds: list[Carried | Stacked] = [Stacked(bool, 0), *carried, *stacked]
        outputs = [self.Identity(result).value for result in results]
        for value, kind in zip(outputs, kinds, strict=True):
            value.dtype = data_type(kind.dtype)
            value.shape = ir.Shape([None] * kind.rank)
        inputs = [term.value for term in (step, go_on, *state)]
        graph = ir.Graph(inputs, outputs, nodes=self.tape.nodes, name=next(self._names))
        self.tape = outer_tape

        starts = [item.start for item in carried]
        steps = self.term(count).reshape()
        return self.Loop(steps, True, *starts, body=graph, outputs=len(carried) + len(stacked))

    def _body_input(self, dtype: Any, rank: int) -> Term:
        return Term(self, ir.val(next(self._names), data_type(dtype), [None] * rank))


def _require_standard(op_type: str) -> None:
    if not onnx.defs.has(op_type):
        names = (schema.name for schema in onnx.defs.get_all_schemas())
        raise AttributeError(f"ONNX has no operator {op_type!r}{suggest(op_type, names)}")
