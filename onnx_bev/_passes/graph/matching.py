"""Recognising patterns of nodes. A rule raises `Unmatched`, and its caller then moves on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_bev._opdef import Array


class Unmatched(Exception):
    """The nodes are not of the form that a rule is for."""


def require(condition: object) -> None:
    if not condition:
        raise Unmatched


def operand(node: ir.Node, slot: int) -> ir.Value | None:
    return node.inputs[slot] if slot < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def matching(node: ir.Node | None, op_type: str, domain: str = "", **attributes: Any) -> ir.Node:
    """`node`, which must be of this type, and have these attributes among others."""
    if node is None or (node.domain, node.op_type) != (domain, op_type):
        raise Unmatched
    require(all(np.array_equal(attribute(node, name), value) for name, value in attributes.items()))
    return node


def source(value: ir.Value | None, op_type: str, domain: str = "", **attributes: Any) -> ir.Node:
    """The `matching` node that makes a value, apart from the tracer's needless Casts."""
    node = None if value is None else value.producer()
    while node is not None and _is_a_needless_cast(node):
        node = next(iter(node.predecessors()), None)
    return matching(node, op_type, domain, **attributes)


def _is_a_needless_cast(node: ir.Node) -> bool:
    before = operand(node, 0)
    if (node.domain, node.op_type) != ("", "Cast") or before is None:
        return False
    return before.dtype is not None and before.dtype == attribute(node, "to")


def only_reader(node: ir.Node) -> ir.Node | None:
    """The standard node, in the same graph, that is all that needs this one's output."""
    value = node.outputs[0]
    if len(value.uses()) != 1 or value.is_graph_output():
        return None
    (reader,) = value.consumers()
    is_plain = reader.graph is node.graph and not reader.domain and len(reader.outputs) == 1
    return reader if is_plain else None


class Affine(NamedTuple):
    """`x * scale + shift`, for each channel."""

    scale: Array
    shift: Array

    @classmethod
    def of_batch_norm(cls, node: ir.Node, statistics: Sequence[Array]) -> Affine:
        """What a BatchNormalization does, given its inputs after the first, in their type."""
        gain, offset, mean, variance = statistics
        spread = variance + attribute(node, "epsilon", 1e-5)
        require(not attribute(node, "training_mode") and (spread > 0).all())
        scale = gain / np.sqrt(spread)
        return cls(scale, offset - mean * scale)
