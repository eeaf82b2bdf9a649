"""What a converter is, and what it works with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from onnx_bev._errors import ModelError
from onnx_bev._opdef import DOMAIN, INT_LIST, Attribute, Operator, TensorSpec, positive
from onnx_bev._opdef.shapes import Dim, known, show
from onnx_bev._passes.foreign.faults import NOTE
from onnx_bev._passes.graph.editing import trace_for
from onnx_bev._passes.graph.values import dtype_of, shape_of
from onnx_bev._passes.shapes.sweep import declared
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._tracing import Term

_INT32_MAX = 2**31 - 1
_FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True)
class Converter:
    """How to convert one kind of node. The docs' table of nodes is made from these."""

    exporter: str
    names: tuple[str, ...]
    """Each is `domain::Type`, or `Type` in the standard domain."""
    convert: Callable[[Foreign], Sequence[Term | None]]
    """Traces the replacement, and returns a result for each output. It may raise ModelError."""
    becomes: Operator | str
    """Our operator, or words for the standard ones."""
    opset: int = 11
    """The least standard opset that the replacement needs. It must suit every later one too."""
    prepare: Callable[[ir.Model], list[str]] | None = None
    """Mends, once and first, what the exporter gets wrong elsewhere. Returns what it changed."""

    @property
    def target(self) -> str:
        return self.becomes if isinstance(self.becomes, str) else self.becomes.name


@dataclass
class Shared:
    """What the converters of one model have in common."""

    model: ir.Model
    constants: Constants
    memory: dict[Any, Any] = field(default_factory=dict)
    """Where a converter leaves what it knows for a later node's."""


class Foreign:
    """Another exporter's node, and the trace `g` that will replace it. Methods raise ModelError.

    Earlier nodes have been converted, and their types and shapes inferred. `node` is still in its
    graph, so a converter can look at its neighbours.
    """

    def __init__(self, node: ir.Node, shared: Shared) -> None:
        self.node = node
        self.shared = shared
        self.g = trace_for(node, shared.model.opset_imports[""])

    def inputs(self, count: int, optional: int = 0, outputs: int = 1) -> list[Any]:
        """`count` inputs, and then `optional` more, which are None where they are omitted."""
        values = [*self.node.inputs, *[None] * (count + optional)]
        if None in values[:count] or any(values[count + optional :]):
            given = sum(value is not None for value in values)
            expected = f"{count} to {count + optional}" if optional else count
            raise ModelError(f"it has {given} inputs, expected {expected}")
        if len(self.node.outputs) != outputs:
            raise ModelError(f"it has {len(self.node.outputs)} outputs, expected {outputs}")
        return [value and self.g.term(value) for value in values[: count + optional]]

    def fold(self, *terms: Term) -> None:
        """Fill in the `constant` of those inputs that the model fixes."""
        for term in terms:
            term.constant = self.shared.constants.get(term.value)

    def attribute(self, *names: str, default: Any = None) -> Any:
        """The first of `names` that the node has."""
        for name in names:
            if name in self.node.attributes:
                return self.node.attributes[name].value
        if default is None:
            raise ModelError(f"attribute {names[0]!r} is missing")
        return default

    def size(self, *names: str, default: int | None = None) -> int:
        """An attribute that is a positive integer."""
        return _parse(positive(names[0], ""), self.attribute(*names, default=default))

    def sizes(self, name: str, count: int, least: int = 1, default: int | None = None) -> list[int]:
        """An attribute that is a list of `count` integers. A single one stands for them all."""
        value = self.attribute(name, default=default)
        listed = [value] * count if isinstance(value, int) else value
        sizes = _parse(Attribute(name, INT_LIST, "", low=least), listed)
        if len(sizes) != count:
            raise ModelError(f"attribute {name!r} is {list(sizes)}, expected {count} sizes")
        return list(sizes)

    def choice(self, name: str, options: Sequence[Any], default: int | None = None) -> Any:
        """The option whose number, from 0, an attribute holds."""
        number = self.attribute(name, default=default)
        if not isinstance(number, int) or not 0 <= number < len(options):
            raise ModelError(
                f"attribute {name!r} is {number!r:.60}, expected 0 to {len(options) - 1}"
            )
        return options[number]

    def refuse_unless(self, name: str, usual: Any) -> None:
        """Refuse an attribute that is there with another value than the usual one."""
        if (value := self.attribute(name, default=usual)) != usual:
            raise ModelError(f"attribute {name!r} is {value!r:.60}, which is not supported")

    def dim(self, term: Term, axis: int) -> Dim:
        """An input's size along an axis, as far as it is known."""
        shape = shape_of(term.value) or ()
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    def require_rank(self, term: Term, *pattern: str | int) -> None:
        shape = shape_of(term.value)
        if shape is not None and len(shape) != len(pattern):
            raise ModelError(
                f"input {term.value.name!r} has shape {show(shape)}, expected {show(pattern)}"
            )

    def channels(self, features: Term) -> int:
        """The last axis of an input, for an attribute."""
        channels = self.dim(features, -1)
        if not known(channels):
            shape = show(shape_of(features.value) or "?")
            raise ModelError(
                f"the channel count, the last axis of {features.value.name!r} {shape}, cannot be "
                "inferred; give the model's inputs fixed sizes or declare that shape in value_info"
            )
        return channels

    def emit(
        self,
        op: Operator,
        inputs: Sequence[Term | None],
        note: str = "",
        suffix: str = "",
        **attrs: Any,
    ) -> Any:
        """Add our node under the old one's name. Returns its output, or a list of several."""
        opsets = self.shared.model.opset_imports
        opsets[DOMAIN] = max(opsets.get(DOMAIN, 1), op.since)
        operands = [
            None if term is None else self._cast(term, spec)
            for spec, term in zip(op.inputs, inputs, strict=True)
        ]
        results = self.g.op(op.name, *operands, domain=DOMAIN, outputs=len(op.outputs), **attrs)
        node = self.g.tape.nodes[-1]
        node.name = f"{self.node.name}{suffix}" if self.node.name else node.name
        node.doc_string = f"{NOTE}{self.node.op_type}.{note}"
        return results if len(results) > 1 else results[0]

    def _cast(self, term: Term, spec: TensorSpec) -> Term:
        dtype = spec.types.widest
        if dtype == "int32" and dtype_of(term.value) != dtype:
            # A plain Cast would wrap an index that is too large back into range.
            term = term.to("int64")
            too_large = (term > _INT32_MAX) | (term < -_INT32_MAX - 1)
            term = self.g.Where(too_large, _INT32_MAX, term)
        return term.to(dtype)

    def output(self, result: Term, like: Term) -> Term:
        """A float32 result in the type that later nodes expect: the declared one, or `like`'s."""
        claimed = ir.Value(type=declared(self.node.outputs[0]).type)
        dtype = dtype_of(claimed) or dtype_of(like.value)
        return result.to(dtype) if dtype in _FLOAT_TYPES and dtype != "float32" else result


def _parse(attribute: Attribute, value: Any) -> Any:
    try:
        return attribute.parse(value)
    except ValueError as error:
        raise ModelError(str(error)) from None
