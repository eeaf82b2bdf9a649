"""Rewriting other exporters' nodes as ours."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnx_bev._errors import ModelError
from onnx_bev._opdef import DOMAIN
from onnx_bev._passes.constants import Constants
from onnx_bev._passes.editing import label, replace
from onnx_bev._passes.foreign import attention, pooling
from onnx_bev._passes.foreign.node import NOTE, Foreign
from onnx_bev._passes.inference import infer
from onnx_bev._passes.loading import graphs

_LEAST_OPSET = 11
_CONVERTERS = {
    ("mmdeploy", "bev_pool_v2"): pooling.bevdet,
    ("mmdeploy", "bev_pool_v3"): pooling.bevdet,
    ("", "BEVPoolV2TRT"): pooling.bevdet,
    ("", "BEVPoolV2TRT2"): pooling.bevdet,
    ("autoware", "QuickCumsumCuda"): pooling.autoware,
    ("", "PPScatterPlugin"): pooling.pillar_scatter,
    ("mmdeploy", "MMCVMultiScaleDeformableAttention"): attention.deformable,
    ("npu", "MultiScaleDeformableAttn"): attention.deformable,
}


def is_foreign(node: ir.Node) -> bool:
    return (node.domain, node.op_type) in _CONVERTERS


def conversion_note(node: ir.Node) -> str:
    """What an error about a converted node should add."""
    return f". {node.doc_string}" if (node.doc_string or "").startswith(NOTE) else ""


def _mend_attributes(model: ir.Model) -> None:
    """CUDA-PointPillars' script writes `keepdims` as a list, which no checker or runtime accepts."""
    for node in model.graph.all_nodes():
        attribute = node.attributes.get("keepdims")
        if (
            not node.domain
            and attribute
            and attribute.type == ir.AttributeType.INTS
            and len(attribute.value) == 1
        ):
            node.attributes["keepdims"] = ir.AttrInt64("keepdims", attribute.value[0])


def _forget_shapes(nodes: list[ir.Node]) -> dict[ir.Value, ir.Shape | None]:
    """Clear the shapes at and after `nodes`: their exporters could only guess them, and some guess wrong."""
    forgotten: dict[ir.Value, ir.Shape | None] = {}
    pending = [value for node in nodes for value in node.outputs]
    while pending:
        value = pending.pop()
        if value not in forgotten:
            forgotten[value], value.shape = value.shape, None
            pending += [output for user in value.consumers() for output in user.outputs]
    return forgotten


def convert_nodes(model: ir.Model) -> list[str]:
    """Convert the main graph and its subgraphs in place; return the problems of the nodes that resist."""
    nodes = [node for node in model.graph.all_nodes() if is_foreign(node)]
    if not nodes:
        return []
    if (opset := model.opset_imports.setdefault("", _LEAST_OPSET)) < _LEAST_OPSET:
        return [
            f"{label(nodes[0])}: converting it needs opset {_LEAST_OPSET}, but the model has {opset}"
        ]
    _mend_attributes(model)
    domains = {node.domain for node in nodes} - {""}
    for domain in domains:
        model.opset_imports.setdefault(domain, 1)
    model.opset_imports.setdefault(DOMAIN, 1)
    model.ir_version = max(model.ir_version, 4)
    declared = _forget_shapes(nodes)
    problems, constants = [], Constants(model)
    infer(model)
    for node in nodes:
        if not declared.keys().isdisjoint(node.inputs):
            infer(model)  # its channel count may have to come through a node converted just now
        try:
            foreign = Foreign(node, constants)
            result = _CONVERTERS[node.domain, node.op_type](foreign)
        except ModelError as error:
            problems.append(f"{label(node)}: {error}")
            continue
        replace(node, foreign.g, [result])
        declared[result.value] = declared[node.outputs[0]]
    NameFixPass()(model)
    infer(model)
    for value in model.graph.outputs:
        if value in declared:
            value.shape = _named_like(value.shape, declared[value])
    for domain in domains - {node.domain for graph in graphs(model) for node in graph}:
        del model.opset_imports[domain]
    return problems


def _named_like(shape: ir.Shape | None, declared: ir.Shape | None) -> ir.Shape | None:
    """An inferred shape, with the file's names for the sizes that stay dynamic."""
    if shape is None or declared is None or len(shape) != len(declared):
        return declared if shape is None else shape
    return ir.Shape(
        new if isinstance(new, int) or isinstance(old, int) or old.value is None else old
        for new, old in zip(shape, declared, strict=True)
    )
