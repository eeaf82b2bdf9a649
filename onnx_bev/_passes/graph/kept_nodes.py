"""How a file from `lower(keep_nodes=True)` ties each of our nodes to a body of its own.

A function is found by its domain and its name, and the name is the operator's. So an operator's
first node stays in our domain, and the later ones move to `onnx_bev.body1`, `onnx_bev.body2`, and
so on. Files of earlier releases use the field `overload`, which onnxruntime before 1.27 ignores.
"""

from __future__ import annotations

import re

import onnx_ir as ir

from onnx_bev._opdef import DOMAIN
from onnx_bev._passes.graph.values import all_nodes

_BODY_DOMAIN = re.compile(rf"{DOMAIN}(\.body\d+)?")


def is_our_domain(domain: str) -> bool:
    """Whether it is our domain, or stands for it."""
    return _BODY_DOMAIN.fullmatch(domain) is not None


def attach_body(model: ir.Model, node: ir.Node, body: ir.Graph) -> None:
    """Make one of our nodes a call of `body`."""
    earlier = sum(is_our_domain(key[0]) and key[1] == node.op_type for key in model.functions)
    if earlier:
        node.domain = f"{DOMAIN}.body{earlier}"
        model.opset_imports[node.domain] = model.opset_imports[DOMAIN]
    attributes = [ir.Attr(name, item.type, None) for name, item in node.attributes.items()]
    function = ir.Function(node.domain, node.op_type, graph=body, attributes=attributes)
    model.functions[function.identifier()] = function


def drop_bodies(model: ir.Model) -> None:
    """Make plain nodes of ours again, for which the kernels stand."""
    for key in [key for key in model.functions if is_our_domain(key[0])]:
        del model.functions[key]
    for node in all_nodes(model):
        if node.domain and is_our_domain(node.domain):
            node.domain, node.overload = DOMAIN, ""
    for imports in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
        versions = [imports.pop(name) for name in list(imports) if _stands_in(name)]
        if versions:  # a tool may have removed our own domain's first node, and its import
            imports.setdefault(DOMAIN, max(versions))


def _stands_in(domain: str) -> bool:
    return domain != DOMAIN and is_our_domain(domain)
