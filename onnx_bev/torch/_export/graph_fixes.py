"""Edits to the file that the tracing exporter has written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_attribute, make_node
from onnx.numpy_helper import from_array, to_array

from onnx_bev.torch._export import node_lines

_LARGEST_REPEATED_BYTES = 4096
_LEAST_OPSET_WITH_ALLOWZERO = 14


def fix_graph(path: Path) -> node_lines.NodeLines:
    """Returns the source line of each node."""
    model = onnx.load(path, load_external_data=False)
    lines = node_lines.take_from_traced(model.graph)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    if opset >= _LEAST_OPSET_WITH_ALLOWZERO:
        _let_sizes_be_zero(model.graph)
    nodes = [small for node in model.graph.node for small in _without_repetition(node)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    path.write_bytes(model.SerializeToString())
    return lines


def _without_repetition(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The tracer stores `torch.zeros(64, 200000)` number by number. Store its shape instead."""
    if node.op_type == "Constant" and len(node.attribute[0].t.raw_data) >= _LARGEST_REPEATED_BYTES:
        array, (name,) = to_array(node.attribute[0].t), node.output
        if (array == array.flat[0]).all():
            shape, value = np.array(array.shape, np.int64), array.reshape(-1)[:1]
            yield make_node("Constant", [], [f"{name}/shape"], value=from_array(shape))
            yield make_node("ConstantOfShape", [f"{name}/shape"], [name], value=from_array(value))
            return
    yield node


def _let_sizes_be_zero(graph: onnx.GraphProto) -> None:
    """To a plain Reshape, 0 means "as the input". So `rows.view(1, n, 7)` fails if n is 0."""
    producers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        if node.op_type == "Reshape" and _holds_only_sizes(node.input[1], producers):
            del node.attribute[:]
            node.attribute.append(make_attribute("allowzero", 1))


def _holds_only_sizes(shape: str, producers: Mapping[str, onnx.NodeProto]) -> bool:
    """False if the exporter has put in a -1, or a 0 that does mean "as the input"."""
    node = producers.get(shape)
    if node is None:  # a constant that has been folded
        return False
    if node.op_type == "Constant":
        return bool((to_array(node.attribute[0].t) > 0).all())
    if node.op_type == "Concat":
        return all(_holds_only_sizes(part, producers) for part in node.input)
    if node.op_type in ("Cast", "Identity", "Reshape", "Unsqueeze"):
        return _holds_only_sizes(node.input[0], producers)
    return True
