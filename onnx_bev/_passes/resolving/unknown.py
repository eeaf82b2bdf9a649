"""Finding the nodes that nothing here can run, and saying what to do about them."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from onnx_bev._errors import suggest
from onnx_bev._opdef import DOMAIN
from onnx_bev._ops.registry import custom_names, is_ours, operators
from onnx_bev._passes.foreign.table import CONVERTERS
from onnx_bev._passes.graph.values import all_nodes, label
from onnx_bev._private_names import private

PRIVATE_DOMAIN = "onnx_bev.private"
"""How the domains start of the nodes that stand for ours inside a session."""


class NodeKind(NamedTuple):
    domain: str
    op_type: str
    opset: int


def is_private(domain: str) -> bool:
    return domain.startswith(PRIVATE_DOMAIN)


def is_standard(domain: str, op_type: str) -> bool:
    has_schema = onnx.defs.has(op_type, "" if domain == "ai.onnx" else domain)
    return has_schema and not is_ours(domain, op_type)


def native_session_class() -> Any:
    """Unlike onnxruntime's Python class, this only loads: it neither warns nor tries providers."""
    name = "onnxruntime.capi._pybind_state:InferenceSession"
    return private(name, "Opening a model with custom nodes")


def knows(options: Any, kind: NodeKind) -> bool:
    """Whether onnxruntime has an operator, with these SessionOptions or with None.

    It lists no custom operators, so this tries to load a model. The model's last node never exists,
    so nothing is made or run, and the only question is which node is the first to be unknown.
    """
    import onnxruntime  # a model with only standard nodes and ours is checked without it

    helper = onnx.helper
    nodes = [
        helper.make_node(kind.op_type, ["x"], ["y"], domain=kind.domain),
        helper.make_node("Absent", ["y"], ["z"], domain="onnx_bev.absent"),
    ]
    x, z = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xz")
    versions = {"": 18, "onnx_bev.absent": 1, kind.domain: kind.opset}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    graph = helper.make_graph(nodes, "probe", [x], [z])
    probe = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    native_session = native_session_class()
    try:
        native_session(options or onnxruntime.SessionOptions(), probe, False, False)
    except Exception as error:
        return "onnx_bev.absent" in str(error) or not is_about_unknown_node(error)
    raise AssertionError("onnxruntime loaded an operator that does not exist")


def is_about_unknown_node(error: Exception) -> bool:
    return "not a registered function/op" in str(error) or "No Op registered" in str(error)


def extension_knows(kind: NodeKind) -> bool:
    """Whether onnxruntime-extensions has an operator, or the user gave it one in Python."""
    import onnxruntime

    from onnx_bev._extension import get_library_path

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(get_library_path())
    return knows(options, kind)


def other_nodes(model: ir.Model) -> dict[NodeKind, list[ir.Node]]:
    """The nodes that are neither standard, ours, convertible nor calls of a local function."""
    found = defaultdict(list)
    for node in all_nodes(model):
        if is_ours(node.domain, node.op_type) or is_private(node.domain):
            continue
        if is_standard(node.domain, node.op_type):
            continue
        if (node.domain, node.op_type) in CONVERTERS or node.op_identifier() in model.functions:
            continue
        opset = model.opset_imports.get(node.domain, 1)
        found[NodeKind(node.domain, node.op_type, opset)].append(node)
    return found


def unrunnable_nodes(model: ir.Model) -> list[str]:
    """One line for each kind of node that a session with default options cannot run."""
    return [
        _refusal("run", nodes)
        for kind, nodes in other_nodes(model).items()
        if not knows(None, kind) and not extension_knows(kind)
    ]


def unlowerable_nodes(model: ir.Model) -> list[str]:
    """One line for each kind of node that cannot be written in standard operators."""
    return [_refusal("lower", nodes) for nodes in other_nodes(model).values()]


def _refusal(verb: str, nodes: list[ir.Node]) -> str:
    first = nodes[0]
    similar = suggest(first.op_type, custom_names(first.domain))
    count = "1 node" if len(nodes) == 1 else f"{len(nodes)} nodes"
    return (
        f"cannot {verb} {count} of type {first.op_type!r} in domain {_shown(first.domain)}"
        f"{similar}, such as {label(first)}: {_advice(first.op_type)}; or define it with "
        "onnx_bev.operator (for the command, in a --plugin file)"
    )


def _shown(domain: str) -> str:
    return repr(domain or "ai.onnx")


def _advice(op_type: str) -> str:
    homes = [domain for domain, name in CONVERTERS if name == op_type]
    if op_type in operators():
        homes.insert(0, DOMAIN)
    if onnx.defs.has(op_type):
        homes.append("")
    if homes:
        return (
            f"a node of that name is known in domain {' and in '.join(map(_shown, homes))}; "
            "if yours means the same, export it in that domain"
        )
    return (
        "export that layer with standard operators or with onnx_bev.torch, "
        "or give the session SessionOptions that load a library with this operator"
    )
