"""The first step of every pass: rewriting a model until each of our nodes is plain to see."""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx_ir as ir

from onnx_bev._errors import suggest
from onnx_bev._opdef import DOMAIN, Operator
from onnx_bev._ops.registry import custom_operator, is_ours, newest_opset, operators
from onnx_bev._passes.files.loading import Loaded, collector_paused
from onnx_bev._passes.foreign.conversion import Conversion, is_foreign
from onnx_bev._passes.graph.inlining import inline
from onnx_bev._passes.graph.values import label, nodes_of
from onnx_bev._passes.resolving.sites import Site, inspect
from onnx_bev._passes.resolving.unknown import is_private
from onnx_bev._passes.shapes import sweep
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._passes.standard.opsets import raise_opset


@dataclass
class Resolved:
    """What `resolve` found and did."""

    constants: Constants
    sites: list[Site] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    """What converting did to the model, in words."""


def is_ours_or_foreign(node: ir.Node) -> bool:
    return is_ours(node.domain, node.op_type) or is_foreign(node)


@collector_paused()
def resolve(loaded: Loaded, opset_for_ours: int = 0) -> Resolved:
    """Inline, convert other exporters' nodes, infer shapes, and check each of our nodes.

    The model is changed in place, and is left with the inferred shapes on its values. Call
    `sweep.restore` before saving it.

    Args:
        loaded: The model.
        opset_for_ours: The standard opset to raise the model to, if it has or gets a node of ours.
    """
    model = loaded.model
    inline(model, is_ours_or_foreign)
    problems = _domain_problems(model)
    conversion = Conversion(model)
    conversion.prepare()
    sweep.set_aside(model, conversion.nodes)

    old_opset, opset = model.opset_imports.get(""), conversion.least_opset()
    has_ours = any(is_ours(node.domain, node.op_type) for node in nodes_of(model.graph))
    if has_ours or conversion.gives_ours():
        opset = max(opset, opset_for_ours)
    if opset:
        raise_opset(model, opset)
    if old_opset is not None and old_opset < opset:
        conversion.changes.append(f"raised the opset from {old_opset} to {opset}")

    resolved = Resolved(Constants(model, loaded.files), problems=problems)
    shapes = sweep.Sweep(model)
    for node in sweep.in_order(model.graph):
        if is_foreign(node):
            resolved.problems += conversion.convert(node, resolved.constants)
        elif node.domain == DOMAIN:
            _visit_ours(node, operators(model.opset_imports[DOMAIN]), resolved)
        elif custom := custom_operator(node.domain, node.op_type):
            _visit_ours(node, {custom.name: custom}, resolved)
        else:
            shapes.infer(node)
    resolved.changes = conversion.finish()
    return resolved


def _first_of_ours(model: ir.Model) -> ir.Node | None:
    return next((node for node in nodes_of(model.graph) if node.domain == DOMAIN), None)


def _domain_problems(model: ir.Model) -> list[str]:
    """Check the opset of our domain. A wrong one is replaced, so that checking can go on."""
    if any(is_private(node.domain) for node in nodes_of(model.graph)):
        return [
            "this file is a session's optimised copy, which cannot be opened; "
            "use the original model"
        ]
    node, version, newest = _first_of_ours(model), model.opset_imports.get(DOMAIN), newest_opset()
    if node is None or (version is not None and 1 <= version <= newest):
        return []
    model.opset_imports[DOMAIN] = newest
    imports = "imports no opset" if version is None else f"imports opset {version}"
    advice = "; upgrade onnx_bev" if (version or 0) > newest else ""
    return [
        f"{label(node)}: the model {imports} of {DOMAIN!r}, "
        f"and this release has opset {newest}{advice}"
    ]


def _visit_ours(node: ir.Node, available: dict[str, Operator], resolved: Resolved) -> None:
    if node.op_type in available:
        site = inspect(node, available[node.op_type], resolved.constants)
        resolved.sites.append(site)
        problems = site.problems
    elif node.op_type in operators():
        since = operators()[node.op_type].since
        problems = [f"the model imports an opset of {DOMAIN!r} that lacks it; import opset {since}"]
    else:
        problems = [f"{DOMAIN} has no operator {node.op_type!r}{suggest(node.op_type, available)}"]
    resolved.problems += [f"{label(node)}: {problem}" for problem in problems]
