"""Making PyTorch's exporters stamp the least opset of our domain that a file's nodes need.

The tracing exporter stamps 1 unless the user passes `custom_opsets`. The dynamo exporter takes the
first version above 1 that it meets, though a later node may need more. Neither has a hook for this,
so each one's last step is wrapped. Files without our nodes pass through unchanged.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import onnx
import onnx_ir as ir
from torch.onnx._internal.exporter import _ir_passes
from torch.onnx._internal.torchscript_exporter import onnx_proto_utils

from onnx_bev._opdef import DOMAIN

SINCE_ATTRIBUTE = "onnx_bev_since"
"""Carries a node's version through the tracing exporter. The saved file does not have it."""

_finish_traced = onnx_proto_utils._add_onnxscript_fn
_import_opsets = _ir_passes.add_opset_imports


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def _take_versions(model: onnx.ModelProto) -> Iterator[int]:
    bodies = (model.graph, *model.functions)
    for node in _all_nodes(node for body in bodies for node in body.node):
        for attribute in list(node.attribute):
            if node.domain == DOMAIN and attribute.name == SINCE_ATTRIBUTE:
                yield attribute.i
                node.attribute.remove(attribute)


@functools.wraps(_finish_traced)
def _finish_traced_and_stamp(*args: Any, **kwargs: Any) -> bytes:
    data = _finish_traced(*args, **kwargs)
    if SINCE_ATTRIBUTE.encode() not in data:
        return data
    model = onnx.load_from_string(data)
    needed = max(_take_versions(model), default=1)
    for importer in (model, *model.functions):
        for opset in importer.opset_import:
            if opset.domain == DOMAIN:
                opset.version = max(opset.version, needed)
    return model.SerializeToString()


@functools.wraps(_import_opsets)
def _import_opsets_and_stamp(model: ir.Model) -> None:
    _import_opsets(model)
    bodies = [model.graph, *(function.graph for function in model.functions.values())]
    ours = [node for body in bodies for node in body.all_nodes() if node.domain == DOMAIN]
    needed = max((node.version or 1 for node in ours), default=1)
    for body in bodies:
        if DOMAIN in body.opset_imports:
            body.opset_imports[DOMAIN] = max(body.opset_imports[DOMAIN], needed)


onnx_proto_utils._add_onnxscript_fn = _finish_traced_and_stamp
_ir_passes.add_opset_imports = _import_opsets_and_stamp
