"""Raising a model's standard opset and its IR version."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnx_bev._errors import ModelError
from onnx_bev._opdef.schema import lenient_hooks
from onnx_bev._passes.files.loading import deserialize, without_weights
from onnx_bev._passes.graph.inlining import inline
from onnx_bev._passes.graph.values import all_nodes, label

_ASIDE = "onnx_bev.aside"
_FIRST_IR_WITH_CONSTANTS = 4
_ONNX_IS_OLD = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)
_RAISED_WRONGLY = {"Hardmax": 13, "Resize": 11, "Upsample": 11}
"""Before 1.24, the first that needs Python 3.11, onnx changes their results at these opsets."""


def opset_imports(model: ir.Model) -> list[dict[str, int]]:
    """The model's own, and those of its functions."""
    return [model.opset_imports, *(item.opset_imports for item in model.functions.values())]


def _is_squatter(node: ir.Node, model: ir.Model) -> bool:
    """Whether a node is in the standard domain, though ONNX has no such operator."""
    if node.domain or node.op_identifier() in model.functions:
        return False
    return not onnx.defs.has(node.op_type)


@contextlib.contextmanager
def squatters_aside(model: ir.Model) -> Iterator[None]:
    """Move the nodes that only pose as standard to another domain, where onnx's tools skip them.

    TensorRT's plugins and a few of onnxruntime's own operators are such nodes.
    """
    for node in all_nodes(model):
        if _is_squatter(node, model):
            node.domain = _ASIDE
    for imports in opset_imports(model):
        imports[_ASIDE] = 1
    try:
        yield
    finally:
        for node in all_nodes(model):
            if node.domain == _ASIDE:
                node.domain = ""
        for imports in opset_imports(model):
            imports.pop(_ASIDE, None)


def can_be_fed(value: ir.Value, model: ir.Model) -> bool:
    """Whether a run may give a value, in place of any initializer that it has."""
    return value.is_graph_input() and model.ir_version >= _FIRST_IR_WITH_CONSTANTS


def unlist_initializers(model: ir.Model) -> None:
    """Make constants of the initializers that are also listed as inputs."""
    inputs = model.graph.inputs
    kept = [value for value in inputs if not value.is_initializer()]
    inputs.clear()
    inputs.extend(kept)
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_CONSTANTS)


def raise_ir_version(model: ir.Model, version: int = _FIRST_IR_WITH_CONSTANTS) -> None:
    if model.ir_version < _FIRST_IR_WITH_CONSTANTS:
        # Until then every initializer had to be listed as an input, and still none could be fed.
        unlist_initializers(model)
    model.ir_version = max(model.ir_version, version)


def raise_opset(model: ir.Model, version: int) -> None:
    """Convert the standard nodes to opset `version`, if the model is older."""
    current = model.opset_imports.setdefault("", version)
    if current >= version:
        return
    for node in all_nodes(model) if _ONNX_IS_OLD else ():
        if current < _RAISED_WRONGLY.get(node.op_type, 0) <= version:
            raise ModelError(
                f"{label(node)}: raising it from opset {current} to {version} needs onnx 1.24, "
                "and so Python 3.11"
            )
    opset = onnx.helper.make_opsetid("", version)
    raise_ir_version(model, onnx.helper.find_min_ir_version_for([opset]))
    inline(model, lambda node: True)  # onnx's converter leaves functions out
    NameFixPass()(model)
    with squatters_aside(model), lenient_hooks():
        try:
            proto = onnx.version_converter.convert_version(without_weights(model), version)
        except Exception as error:
            raise ModelError(
                f"cannot raise the model from opset {current} to {version}: {error}"
            ) from None
        converted = deserialize(proto).graph
        _restore_details(model.graph, converted)
        model.graph = converted


def _restore_details(old: ir.Graph, new: ir.Graph) -> None:
    """The converter rebuilds a graph from what it understands, so put back the rest."""
    for name, value in new.initializers.items():
        if name in old.initializers:
            value.const_value = old.initializers[name].const_value
    old_values = ir.convenience.create_value_mapping(old)
    for name, value in ir.convenience.create_value_mapping(new).items():
        before = old_values.get(name)
        if before is None:
            if value.producer() is not None:
                value.shape = None  # the converter inferred it, and may be wrong
            continue
        value.doc_string = before.doc_string
        value.type, value.shape = before.type, before.shape
        value.meta.update(before.meta)
        value.metadata_props.update(before.metadata_props)
        node, original = value.producer(), before.producer()
        if node is not None and original is not None:
            node.metadata_props.update(original.metadata_props)
    new.metadata_props.update(old.metadata_props)
