"""What a converter works with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnx_bev._errors import ModelError
from onnx_bev._opdef import DOMAIN, Operator, TensorSpec, positive
from onnx_bev._opdef.shapes import known, show
from onnx_bev._passes.constants import Constants
from onnx_bev._passes.editing import trace_for
from onnx_bev._passes.inference import dtype_of, shape_of
from onnx_bev._tracing import Term

NOTE = "Converted from "


class Foreign:
    """Another exporter's node, and the trace that will replace it. Methods raise ModelError."""

    def __init__(self, node: ir.Node, constants: Constants) -> None:
        self.node, self.g, self._constants = node, trace_for(node), constants

    def inputs(self, count: int) -> list[Term]:
        values = [value for value in self.node.inputs if value]
        if len(values) != count or len(self.node.outputs) != 1:
            raise ModelError(
                f"it has {len(values)} inputs and {len(self.node.outputs)} outputs, expected {count} and 1"
            )
        return [Term(self.g, value, self._constants.get(value)) for value in values]

    def attribute(self, *names: str, default: Any = None) -> Any:
        """The first of `names` that the node has."""
        for name in names:
            if name in self.node.attributes:
                return self.node.attributes[name].value
        if default is None:
            raise ModelError(f"attribute {names[0]!r} is missing")
        return default

    def size(self, *names: str, default: int | None = None) -> int:
        try:
            return int(positive(names[0], "").parse(self.attribute(*names, default=default)))
        except ValueError as error:
            raise ModelError(str(error)) from None

    def channels(self, features: Term) -> int:
        shape = shape_of(features.value)
        if not shape or not known(shape[-1]):
            raise ModelError(
                f"the channel count, the last axis of {features.value.name!r} {show(shape or '?')}, cannot be "
                "inferred; give the model's inputs fixed sizes or declare that shape in value_info"
            )
        return shape[-1]

    def _cast(self, term: Term, tensor: TensorSpec) -> Term:
        dtype = tensor.types.widest
        if (
            dtype == "int32" and dtype_of(term.value) != dtype
        ):  # what does not fit must not wrap into range
            term = term.to("int64")
            term = self.g.Where((term > 2**31 - 1) | (term < -(2**31)), 2**31 - 1, term)
        return term.to(dtype)

    def emit(
        self, op: Operator, inputs: Sequence[Term | None], like: Term, note: str = "", **attrs: Any
    ) -> Term:
        """Add our node, which takes the old one's name, casting its inputs and then its result to `like`'s type."""
        cast = [
            None if term is None else self._cast(term, tensor)
            for tensor, term in zip(op.inputs, inputs, strict=True)
        ]
        result = self.g.op(op.name, *cast, domain=DOMAIN, **attrs)
        node = self.g.tape.nodes[-1]
        node.name = self.node.name or node.name
        node.doc_string = f"{NOTE}{self.node.op_type}{note}."
        dtype = dtype_of(like.value)
        return result.to(dtype) if dtype in ("float16", "float64") else result
