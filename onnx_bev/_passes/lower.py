"""`onnx_bev.lower`."""

from __future__ import annotations

from collections.abc import Mapping

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnx_bev._errors import ModelError, raise_problems
from onnx_bev._opdef import DOMAIN, Array
from onnx_bev._passes.convert import finish
from onnx_bev._passes.files.loading import Loaded, load
from onnx_bev._passes.files.reading import Source
from onnx_bev._passes.graph.editing import prune, replace, trace_for
from onnx_bev._passes.graph.kept_nodes import attach_body
from onnx_bev._passes.graph.values import dtype_of, label
from onnx_bev._passes.resolving.resolve import resolve
from onnx_bev._passes.resolving.sites import Site
from onnx_bev._passes.resolving.unknown import unlowerable_nodes
from onnx_bev._passes.standard.opsets import opset_imports, raise_ir_version
from onnx_bev._tracing import Term, Trace

_LEAST_OPSET = 18
_FIRST_IR_WITH_FUNCTIONS = 8


def _trace(
    g: Trace, site: Site, values: Mapping[str, ir.Value], constants: Mapping[str, Array]
) -> list[Term | None]:
    """Trace the site's lowering on `values`. Lowerings see each input in its widest type."""
    operands: list[Term | None] = []
    for spec in site.op.inputs:
        term = None
        if spec.name in values:
            term = g.term(values[spec.name]).to(spec.types.widest)
            term.constant = constants.get(spec.name)
        operands.append(term)
    results = site.op.part("lowering").build(g, *operands, **site.attrs)
    pairs = zip(site.node.outputs, results, strict=True)
    return [_as_output(site, value, result) for value, result in pairs]


def _as_output(site: Site, value: ir.Value, result: Term | None) -> Term | None:
    """A lowering's result as a new value of the type of the node's output."""
    if not value.name or result is None:
        return None
    dtype = dtype_of(value)
    if dtype is None:
        raise ModelError(
            f"{label(site.node)}: the type of its output is unknown; declare it in value_info"
        )
    return result.to(dtype) if dtype == "float16" else result.trace.Identity(result)


def _expand(site: Site, constants: Mapping[str, Array], opset: int) -> None:
    g = trace_for(site.node, opset)
    replace(site.node, g, _trace(g, site, site.inputs, constants))
    # A lowering that builds a constant input in has no use for that input's Cast.
    prune(value for node in g.tape.nodes if node.op_type == "Cast" for value in node.outputs)


def _embed(model: ir.Model, site: Site, constants: Mapping[str, Array], number: int) -> None:
    """Give the node a function of its own, with its attributes and constant ranks built in."""
    opset = model.opset_imports[""]
    g = Trace(f"{site.op.function_name}_{number}", opset)
    formals = {spec.name: ir.Value(name=spec.name) for spec in site.op.inputs}
    for name, value in site.inputs.items():
        formals[name].type = value.type
    results = _trace(g, site, {name: formals[name] for name in site.inputs}, constants)
    # A function must compute every output, even one that the node omits.
    outputs = [(g.term([0.0]) if result is None else result).value for result in results]

    body = ir.Graph(list(formals.values()), outputs, nodes=g.tape.nodes, opset_imports={"": opset})
    attach_body(model, site.node, body)


def lower_in_place(loaded: Loaded, keep_nodes: bool) -> list[str]:
    """Lower a model, and return what converting it changed, in words."""
    model = loaded.model
    resolved = resolve(loaded, opset_for_ours=_LEAST_OPSET)
    raise_problems(resolved.problems + unlowerable_nodes(model))
    sites = resolved.sites
    constants = [site.constant_inputs(resolved.constants) for site in sites]
    if keep_nodes and sites:
        raise_ir_version(model, _FIRST_IR_WITH_FUNCTIONS)
        for number, site in enumerate(sites):
            _embed(model, site, constants[number], number)
    else:
        for site, arrays in zip(sites, constants, strict=True):
            _expand(site, arrays, model.opset_imports[""])
        for imports in opset_imports(model):
            imports.pop(DOMAIN, None)
    NameFixPass()(model)
    finish(loaded)
    return resolved.changes


def lower(model: Source, *, keep_nodes: bool = False) -> onnx.ModelProto:
    """Rewrite a model in standard operators, so that any ONNX runtime can run it.

    Other exporters' nodes are converted first. A model with our nodes is raised to opset 18.

    Args:
        model: A path, bytes or a ModelProto.
        keep_nodes: Keep our nodes, and add their bodies as model-local functions. Other runtimes
            run the bodies, while `onnx_bev.InferenceSession` still uses its kernels.

    Returns:
        A lowered copy, with any external data read in.

    Raises:
        ModelError: The model is invalid, or holds other nodes that are not standard.
    """
    loaded = load(model)
    lower_in_place(loaded, keep_nodes)
    return loaded.to_proto()
