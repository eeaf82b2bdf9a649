"""Making PyTorch's exporters stamp the least opset of our domain that a file's nodes need.

The tracing exporter stamps 1 unless the user passes `custom_opsets`. The dynamo exporter takes the
first version above 1 that it meets, though a later node may need more. Neither has a hook for this,
so each one's last step is wrapped. Files without our nodes pass through unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import onnx
import onnx_ir as ir

from onnx_bev._opdef import DOMAIN
from onnx_bev._passes.files.reading import proto_nodes
from onnx_bev.torch._binding.exporter_hooks import Patch

SINCE_ATTRIBUTE = "onnx_bev_since"
"""Carries a node's version through the tracing exporter. The saved file does not have it."""


def _take_versions(model: onnx.ModelProto) -> Iterator[int]:
    for node in proto_nodes(model):
        for attribute in list(node.attribute):
            if node.domain == DOMAIN and attribute.name == SINCE_ATTRIBUTE:
                yield attribute.i
                node.attribute.remove(attribute)


def _finish_and_stamp(finish: Callable[..., bytes], *args: Any, **kwargs: Any) -> bytes:
    data = finish(*args, **kwargs)
    if SINCE_ATTRIBUTE.encode() not in data:
        return data
    model = onnx.load_from_string(data)
    needed = max(_take_versions(model), default=1)
    for importer in (model, *model.functions):
        for opset in importer.opset_import:
            if opset.domain == DOMAIN:
                opset.version = max(opset.version, needed)
    return model.SerializeToString()


def _import_opsets_and_stamp(import_opsets: Callable[[ir.Model], None], model: ir.Model) -> None:
    import_opsets(model)
    bodies = [model.graph, *(function.graph for function in model.functions.values())]
    ours = [node for body in bodies for node in body.all_nodes() if node.domain == DOMAIN]
    needed = max((node.version or 1 for node in ours), default=1)
    for body in bodies:
        if DOMAIN in body.opset_imports:
            body.opset_imports[DOMAIN] = max(body.opset_imports[DOMAIN], needed)


TRACING_STAMP = Patch(
    "torch.onnx._internal.torchscript_exporter.onnx_proto_utils:_add_onnxscript_fn",
    "Writing a node of opset 2 or later with the tracing exporter",
    _finish_and_stamp,
)
DEFAULT_STAMP = Patch(
    "torch.onnx._internal.exporter._ir_passes:add_opset_imports",
    "Writing a node of opset 2 or later with the default exporter",
    _import_opsets_and_stamp,
)
