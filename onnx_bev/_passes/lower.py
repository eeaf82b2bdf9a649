"""`onnx_bev.lower`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from onnx_bev._errors import ModelError, OperatorFailed, raise_problems
from onnx_bev._opdef import DOMAIN, Array
from onnx_bev._opdef.shapes import may_match, show
from onnx_bev._opdef.tensors import without_half
from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._ops.registry import OPERATORS
from onnx_bev._passes.convert import finish
from onnx_bev._passes.files.loading import Loaded, load
from onnx_bev._passes.files.reading import Source
from onnx_bev._passes.graph.editing import prune, replace, trace_for
from onnx_bev._passes.graph.kept_nodes import attach_body
from onnx_bev._passes.graph.values import all_nodes, dtype_of, label, shape_of
from onnx_bev._passes.resolving.resolve import Resolved, resolve
from onnx_bev._passes.resolving.sites import Site
from onnx_bev._passes.resolving.unknown import unlowerable_nodes
from onnx_bev._passes.shapes import sweep
from onnx_bev._passes.standard.dividing import make_divisions_exact
from onnx_bev._passes.standard.opsets import opset_imports, raise_ir_version, raise_opset
from onnx_bev._tracing import REFUSAL, Term, Trace

_LEAST_OPSET = 18
_FIRST_IR_WITH_FUNCTIONS = 8


def _trace(
    g: Trace, site: Site, values: Mapping[str, ir.Value], constants: Mapping[str, Array]
) -> list[Term | None]:
    """Trace the site's lowering on `values`.

    Ours see each input in its widest type. A user's see the types that the user's function does.
    """
    inputs = {}
    for spec in site.op.inputs:
        if spec.name in values:
            dtype = site.op.is_custom and dtype_of(values[spec.name])
            term = g.term(values[spec.name]).to(without_half(dtype or spec.types.widest))
            inputs[spec.name] = Term(g, term.value, constants.get(spec.name))
    if not site.op.is_custom:
        inputs = _checked(g, site, inputs)
    operands = [inputs.get(spec.name) for spec in site.op.inputs]
    try:
        results = site.op.part("lowering").build(g, *operands, **site.attrs)
    except OperatorFailed as error:
        raise ModelError(f"{label(site.node)}: {error}") from error.__cause__
    _name_in_refusals(g, site.node)
    pairs = zip(site.node.outputs, results, strict=True)
    return [_as_output(site, value, result) for value, result in pairs]


def _checked(g: Trace, site: Site, inputs: dict[str, Term]) -> dict[str, Term]:
    """The inputs, behind the nodes that refuse what the session would."""
    if all(term.constant is not None for term in inputs.values()):
        return inputs  # they were checked when the model was read
    checks = RunChecks(g, inputs, site.sizes.inputs, site.attrs)
    checks.input_shapes(site.op)
    if check := getattr(site.op.part("lowering"), "check", None):
        check(checks)
    checks.output_shapes(site.op)
    return checks.passed_inputs()


def _name_in_refusals(g: Trace, node: ir.Node) -> None:
    for traced in g.tape.nodes:
        traced.name = (traced.name or "").replace(REFUSAL, f"{REFUSAL}{label(node)}: ")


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


def _expand(site: Site, constants: Mapping[str, Array], opset: int) -> list[Term | None]:
    g = trace_for(site.node, opset)
    results = _trace(g, site, site.inputs, constants)
    if site.op.is_custom and site.node.name:  # so that an error in these leads back to it
        for node in g.tape.nodes:
            node.name = f"{site.node.name}/{node.name}"
    replace(site.node, g, results)
    # A lowering that builds a constant input in has no use for that input's Cast, and a check has
    # none for most sizes.
    leftovers = [node for node in g.tape.nodes if node.op_type in ("Cast", "Shape")]
    prune(value for node in leftovers for value in node.outputs)
    return results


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


def _resolve(loaded: Loaded) -> Resolved:
    resolved = resolve(loaded, opset_for_ours=_LEAST_OPSET)
    without_lowering = [
        f"{label(site.node)}: {site.op.full_name} has no lowering; add one with `@NAME.lowering`"
        for site in resolved.sites
        if not site.op.has_lowering
    ]
    raise_problems(resolved.problems + without_lowering + unlowerable_nodes(loaded.model))
    return resolved


def _least_opset(node: ir.Node) -> int:
    """The first opset of our domain whose version of a node has all its attributes."""
    versions = [op for op in OPERATORS if op.name == node.op_type]
    names = set(node.attributes)
    return min(op.since for op in versions if names <= {item.name for item in op.attributes})


def _import_what_is_used(model: ir.Model, expanded: list[Site]) -> None:
    nodes = list(all_nodes(model))
    for domain in {site.op.domain for site in expanded} - {node.domain for node in nodes}:
        model.opset_imports.pop(domain, None)
    if needed := [_least_opset(node) for node in nodes if node.domain == DOMAIN]:
        model.opset_imports[DOMAIN] = max(model.opset_imports.get(DOMAIN, 1), *needed)


def _broken_promises(site: Site, results: list[Term | None]) -> Iterator[str]:
    """Where the inferred results of a user's lowering are not what the definition says."""
    for spec, promised, result in zip(site.op.outputs, site.node.outputs, results, strict=True):
        assert result is not None  # a user's outputs are never optional
        start, output = f"{label(site.node)}: its lowering gives", f"for output {spec.name!r}"
        dtype, shape = dtype_of(result.value), shape_of(result.value)
        expected = site.sizes.outputs.get(spec.name)
        if dtype != dtype_of(promised):
            yield f"{start} {dtype} {output}, expected {dtype_of(promised)}"
        elif shape is not None and expected is not None and not may_match(shape, expected):
            yield f"{start} shape {show(shape)} {output}, expected {show(expected)}"


def _expand_custom(loaded: Loaded, sites: list[Site]) -> Resolved:
    """Replace the nodes that users defined. That may leave nodes of ours, so resolve again."""
    model = loaded.model
    results = [_expand(site, {}, model.opset_imports[""]) for site in sites]
    _import_what_is_used(model, sites)
    NameFixPass()(model)
    sweep.restore(model)
    resolved = _resolve(loaded)
    pairs = zip(sites, results, strict=True)
    raise_problems([problem for pair in pairs for problem in _broken_promises(*pair)])
    return resolved


def lower_in_place(loaded: Loaded, keep_nodes: bool, skip_empty_road: bool = False) -> list[str]:
    """Lower a model, and return what converting it changed, in words."""
    model = loaded.model
    if skip_empty_road:
        raise_opset(model, _LEAST_OPSET)
    resolved = _resolve(loaded)
    changes = resolved.changes
    if custom := [site for site in resolved.sites if site.op.is_custom]:
        resolved = _expand_custom(loaded, custom)
    sites = resolved.sites
    constants = [site.constant_inputs(resolved.constants) for site in sites]
    make_divisions_exact(model, resolved.constants)
    if skip_empty_road:
        from onnx_bev._passes.empty_road import lowering  # it imports numba

        changes = [*changes, *lowering.skip_empty_road(model, resolved.constants)]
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
    return changes


def lower(
    model: Source, *, keep_nodes: bool = False, skip_empty_road: bool = False
) -> onnx.ModelProto:
    """Rewrite a model in standard operators, so that any ONNX runtime can run it.

    Other exporters' nodes are converted first. A model with our nodes is raised to opset 18.
    The result fails a run on the inputs that `onnx_bev.InferenceSession` refuses.

    Args:
        model: A path, bytes or a ModelProto.
        keep_nodes: Keep our nodes, and add their bodies as model-local functions. Other runtimes
            run the bodies, while `onnx_bev.InferenceSession` still uses its kernels. Nodes that
            you defined with `operator` are never kept.
        skip_empty_road: Convolve only the cells that a lidar's points have reached, as our session
            does. That is faster on a CPU, and the file holds those layers' weights twice.

    Returns:
        A lowered copy, with any external data read in.

    Raises:
        ModelError: The model is invalid, or holds other nodes that are not standard.
    """
    loaded = load(model)
    lower_in_place(loaded, keep_nodes, skip_empty_road)
    return loaded.to_proto()
