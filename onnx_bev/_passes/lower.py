"""`onnx_bev.lower`."""

from __future__ import annotations

from collections.abc import Mapping

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnx_bev._errors import ModelError, raise_problems
from onnx_bev._opdef import DOMAIN
from onnx_bev._passes.check import analyse, standard_problems
from onnx_bev._passes.editing import label, prune, raise_opset, replace, trace_for
from onnx_bev._passes.inference import dtype_of
from onnx_bev._passes.loading import Source, load
from onnx_bev._passes.sites import Site, find_sites, unknown_nodes
from onnx_bev._tracing import Term, Trace

_LEAST_OPSET = 18
_OVERLOADS_IR_VERSION = 10


def _trace(g: Trace, site: Site, values: Mapping[str, ir.Value]) -> list[Term | None]:
    """Trace the site's lowering on `values`. Lowerings see each input in its widest type."""
    operands: list[Term | None] = []
    for tensor in site.op.inputs:
        term = (
            g.term(values[tensor.name]).to(tensor.types.widest) if tensor.name in values else None
        )
        if term is not None:
            term.constant = site.constants.get(tensor.name)
        operands.append(term)
    results = site.op.part("lowering").build(g, *operands, **site.attrs)
    outputs: list[Term | None] = []
    for value, result in zip(site.node.outputs, results, strict=True):
        dtype = dtype_of(value)
        if value.name and dtype is None:
            raise ModelError(
                f"{label(site.node)}: the type of its output is unknown; declare it in value_info"
            )
        if value.name and result is not None:
            outputs.append(result.to(dtype) if dtype == "float16" else g.Identity(result))
        else:
            outputs.append(None)
    return outputs


def _expand(site: Site) -> None:
    g = trace_for(site.node)
    replace(site.node, g, _trace(g, site, site.inputs))
    prune(value for node in g.tape.nodes if node.op_type == "Cast" for value in node.outputs)


def _embed(model: ir.Model, site: Site, overload: str) -> None:
    """Give the node a function of its own, with its attributes and constant ranks built in."""
    g = Trace(f"{site.op.function_name}_{overload}")
    formals = {tensor.name: ir.Value(name=tensor.name) for tensor in site.op.inputs}
    for name, value in site.inputs.items():
        formals[name].type = value.type
    results = _trace(g, site, {name: formals[name] for name in site.inputs})
    outputs = [(g.term([0.0]) if result is None else result).value for result in results]
    opsets = {"": model.opset_imports[""]}
    graph = ir.Graph(list(formals.values()), outputs, nodes=g.tape.nodes, opset_imports=opsets)
    attributes = [
        ir.Attr(name, attribute.type, None) for name, attribute in site.node.attributes.items()
    ]
    function = ir.Function(DOMAIN, site.op.name, overload, graph=graph, attributes=attributes)
    model.functions[function.identifier()] = function
    site.node.overload = overload


def lower(model: Source, *, keep_nodes: bool = False) -> onnx.ModelProto:
    """Return a copy of the model that any ONNX runtime can run, at opset 18 or later if it had our nodes.

    Other exporters' nodes are converted first. External data is read into the result.

    Args:
        model: A path, bytes or a ModelProto.
        keep_nodes: Keep our nodes and add their bodies as model-local functions. Other runtimes run the
            bodies, while `onnx_bev.InferenceSession` still uses its kernels.

    Raises:
        ModelError: The model is invalid, or holds other nodes that are not standard.
    """
    loaded = load(model)
    graph = loaded.model
    sites, problems = analyse(graph)
    raise_problems(problems + unknown_nodes(graph, standard_only=True))
    if sites and graph.opset_imports.setdefault("", _LEAST_OPSET) < _LEAST_OPSET:
        raise_opset(graph, _LEAST_OPSET)
        sites, problems = find_sites(graph)
        raise_problems(problems)
    if keep_nodes and sites:
        graph.ir_version = max(graph.ir_version, _OVERLOADS_IR_VERSION)
        for number, site in enumerate(sites):
            _embed(graph, site, str(number))
    else:
        for site in sites:
            _expand(site)
        for importer in (graph.graph, *(function.graph for function in graph.functions.values())):
            importer.opset_imports.pop(DOMAIN, None)
    NameFixPass()(graph)
    raise_problems(standard_problems(graph))
    return loaded.to_proto()
