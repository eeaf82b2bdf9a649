"""Converters for the sparse nodes of Autoware's AWML: one lists a layer's pairs, one convolves."""

from __future__ import annotations

import numpy as np

from onnx_bev._errors import ModelError
from onnx_bev._ops.sparse_conv.spec import SPARSE_CONV
from onnx_bev._ops.sparse_neighbors.spec import SPARSE_NEIGHBORS
from onnx_bev._passes.foreign.node import Converter, Foreign
from onnx_bev._passes.foreign.sparse import read_window, shared_table
from onnx_bev._passes.graph.values import dtype_of, label
from onnx_bev._tracing import Term

_READERS = {"GetIndicePairsImplicitGemm": "ImplicitGemm", "GetIndicePairs": "IndiceConv"}
_PAIRS_SLOT, _BIAS_SLOT = 2, 5
"""A convolution's inputs between these two only serve the GPU's algorithm."""


def _detach_readers(node: Foreign) -> None:
    """Cut the convolutions off from the outputs that have no counterpart, and refuse other uses."""
    _, *tables, count = node.node.outputs
    reader = ("autoware", _READERS[node.node.op_type])
    for position, value in enumerate(tables):
        strangers = [
            label(user)
            for user, slot in value.uses()
            if ((user.domain, user.op_type), slot) != (reader, _PAIRS_SLOT + position)
        ]
        if strangers or value.is_graph_output():
            stranger = strangers[0] if strangers else "the graph's output"
            raise ModelError(
                f"only a convolution may read its output {value.name!r}, not {stranger}"
            )
    for value in (*tables[1:], count):
        for user, slot in list(value.uses()):
            if (user.domain, user.op_type) == reader and _PAIRS_SLOT < slot < _BIAS_SLOT:
                user.replace_input_with(slot, None)


def _pairs(node: Foreign) -> list[Term | None]:
    outputs = node.node.outputs
    (indices,) = node.inputs(1, outputs=4 if node.node.op_type == "GetIndicePairs" else 5)
    node.refuse_unless("transpose", 0)
    window = read_window(node, "spatial_shape", "ksize")
    _detach_readers(node)
    table, sites = shared_table(node, indices, window)
    node.shared.memory[table.value] = "table"

    # Readers get the shared values themselves, so that the next node can tell that they are shared.
    results: list[Term | None] = [None] * len(outputs)
    outputs[1].replace_all_uses_with(table.value)
    if outputs[0].is_graph_output():
        results[0] = node.g.Identity(sites)
    else:
        outputs[0].replace_all_uses_with(sites.value)
    if outputs[-1].uses() or outputs[-1].is_graph_output():
        results[-1] = sites.size().reshape().to(np.int32)
    return results


def _convolution(node: Foreign) -> list[Term]:
    g = node.g
    features, filters, table, _, _, bias = node.inputs(3, optional=3)
    if node.shared.memory.get(table.value) != "table":
        raise ModelError(f"its input {table.value.name!r} is not the pairs of a converted node")
    if "int8" in (dtype_of(features.value), dtype_of(filters.value)):
        raise ModelError("int8 inputs are not supported; export the network without quantisation")
    node.refuse_unless("output_scale", 1)
    activation = node.choice("act_type", (None, "Relu", "Sigmoid", "LeakyRelu"), default=0)

    y = node.emit(SPARSE_CONV, [features, table, filters, bias])
    if activation == "LeakyRelu":
        y = g.LeakyRelu(y, alpha=float(node.attribute("act_alpha")))
    elif activation is not None:
        y = g.op(activation, y)
    return [node.output(y, like=features)]


CONVERTERS = (
    Converter(
        "Autoware AWML",
        ("autoware::GetIndicePairsImplicitGemm", "autoware::GetIndicePairs"),
        _pairs,
        SPARSE_NEIGHBORS,
    ),
    Converter(
        "Autoware AWML",
        ("autoware::ImplicitGemm", "autoware::IndiceConv"),
        _convolution,
        SPARSE_CONV,
    ),
)
