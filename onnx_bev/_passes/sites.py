"""Checking each of our nodes against its operator's spec."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from onnx_bev._errors import suggest
from onnx_bev._opdef import DOMAIN, Array, Operator
from onnx_bev._opdef.inference import TensorType
from onnx_bev._opdef.inference import infer as infer_call
from onnx_bev._opdef.shapes import Shape, Sizes, known, show
from onnx_bev._ops.registry import OPSET, operators
from onnx_bev._passes.constants import Constants
from onnx_bev._passes.editing import is_used, label
from onnx_bev._passes.inference import dtype_of, infer, shape_of
from onnx_bev._tracing import data_type

PRIVATE_DOMAIN = "onnx_bev.private"
_STANDARD_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training")
_RUNTIME_DOMAINS = ("com.microsoft", "ai.onnx.contrib")


@dataclass
class Site:
    """One of our nodes, and all that the model says about it."""

    node: ir.Node
    op: Operator
    attrs: dict[str, Any]
    sizes: Sizes
    output_dtypes: list[str | None]
    constants: dict[str, Array]

    @property
    def inputs(self) -> dict[str, ir.Value]:
        """The given inputs by their formal names. Edits to earlier nodes show here."""
        return _given(self.node, self.op)


def _given(node: ir.Node, op: Operator) -> dict[str, ir.Value]:
    return {
        tensor.name: value for tensor, value in zip(op.inputs, node.inputs, strict=False) if value
    }


def _attribute_type_problems(node: ir.Node, op: Operator, valid: dict[str, Any]) -> list[str]:
    """A call may pass 1 for a float, but a file may not: onnx's checker would refuse it."""
    problems = []
    for attribute in op.attributes:
        given = node.attributes.get(attribute.name)
        expected = attribute.kind.onnx_type
        if attribute.name in valid and given is not None and given.type.name != expected:
            problems.append(
                f"attribute {attribute.name!r} is of type {given.type.name}, expected {expected}"
            )
    return problems


def _inspect(node: ir.Node, op: Operator, constants: Constants, problems: list[str]) -> Site:
    if len(node.inputs) > len(op.inputs):
        problems.append(f"it has {len(node.inputs)} inputs, expected {len(op.inputs)}")
    if len(node.outputs) != len(op.outputs):
        problems.append(f"it has {len(node.outputs)} outputs, expected {len(op.outputs)}")
    given = _given(node, op)
    fixed = {
        name: array for name, value in given.items() if (array := constants.get(value)) is not None
    }
    dtypes = {
        name: fixed[name].dtype.name if name in fixed else dtype_of(v) for name, v in given.items()
    }
    shapes = {
        name: fixed[name].shape if name in fixed else shape_of(v) for name, v in given.items()
    }
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    found = infer_call(
        op, attributes, {name: TensorType(dtypes[name], shapes[name]) for name in given}
    )
    attrs, output_dtypes, sizes = found.attrs, found.output_dtypes, found.sizes
    problems += found.problems + _attribute_type_problems(node, op, attrs)
    faulty = set(given) if problems else set()  # a check may rely on earlier checks of its inputs
    for check in op.checks:
        ready = fixed.keys() >= set(check.inputs) and faulty.isdisjoint(check.inputs)
        if ready and (problem := check.find(sizes, *(fixed[name] for name in check.inputs))):
            problems.append(problem)
            faulty.update(check.inputs)
    for tensor, value in zip(op.outputs, node.outputs, strict=False):
        if not value.name and not tensor.optional:
            problems.append(f"output {tensor.name!r} is missing")
        elif tensor.optional and tensor.name not in sizes.outputs and is_used(value):
            problems.append(f"output {tensor.name!r} does not exist with these inputs")
    return Site(node, op, attrs, sizes, output_dtypes, fixed)


def _merge(declared: Shape | None, inferred: Shape | None) -> Shape | None:
    """The more exact of two descriptions of a shape; ValueError if they contradict each other."""
    if declared is None or inferred is None:
        return inferred if declared is None else declared
    pairs = list(zip(declared, inferred, strict=True))
    if any(known(a, b) and a != b for a, b in pairs):
        raise ValueError
    # A declared number that the rules cannot confirm may be left over from an example, and would be folded.
    return tuple(a if isinstance(a, str) and not known(b) else b for a, b in pairs)


def _settle_outputs(site: Site, declared: dict[ir.Value, Any], problems: list[str]) -> None:
    """Give the outputs their types and shapes, comparing them with what the file declares."""
    sound = not problems
    for tensor, value, dtype in zip(
        site.op.outputs, site.node.outputs, site.output_dtypes, strict=False
    ):
        declared_dtype, declared_shape = declared[value]
        if declared_dtype and declared_dtype not in ([dtype] if dtype else tensor.types.dtypes):
            problems.append(
                f"output {tensor.name!r} is declared as {declared_dtype}, but is {dtype or tensor.types}"
            )
        elif dtype or declared_dtype:
            value.dtype = data_type(dtype or declared_dtype)
        inferred = site.sizes.outputs.get(tensor.name) if sound else None
        try:
            shape = _merge(declared_shape, inferred)
            value.shape = None if shape is None or value.type is None else ir.Shape(shape)
        except ValueError:
            problems.append(
                f"output {tensor.name!r} is declared as {show(declared_shape)}, but is {show(inferred or ())}"
            )


def find_sites(model: ir.Model) -> tuple[list[Site], list[str]]:
    """Infer shapes through a model whose functions hold none of our nodes; return those nodes and their problems."""
    problems = []
    if any(node.domain == PRIVATE_DOMAIN for node in model.graph.all_nodes()):
        problems.append(
            "this file is a session's optimised copy, which cannot be opened; use the original model"
        )
    nodes = [node for node in model.graph.all_nodes() if node.domain == DOMAIN]
    if not nodes:
        return [], problems
    version = model.opset_imports.get(DOMAIN)
    if version is None or not 1 <= version <= OPSET:
        imports = "imports no opset" if version is None else f"imports opset {version}"
        advice = "; upgrade onnx_bev" if (version or 0) > OPSET else ""
        problems.append(
            f"{label(nodes[0])}: the model {imports} of {DOMAIN!r}, and this release has opset {OPSET}{advice}"
        )
        version = model.opset_imports[DOMAIN] = OPSET
    available = operators(version)

    # Wrong declarations would stop onnx's inference, so set them aside and compare afterwards.
    declared = {
        value: (dtype_of(value), shape_of(value)) for node in nodes for value in node.outputs
    }
    for value in declared:
        value.type = value.shape = None
    infer(model)
    constants, sites = Constants(model), []
    for node in nodes:
        found: list[str] = []
        if node.op_type in available:
            sites.append(_inspect(node, available[node.op_type], constants, found))
            _settle_outputs(sites[-1], declared, found)
        else:
            found.append(
                f"{DOMAIN} has no operator {node.op_type!r}{suggest(node.op_type, available)}"
            )
        problems += [f"{label(node)}: {problem}" for problem in found]
    return sites, problems


def unknown_nodes(model: ir.Model, *, standard_only: bool = False) -> list[str]:
    """One line for each kind of node that is neither ours, standard, a local function nor onnxruntime's."""

    def is_known(node: ir.Node) -> bool:
        if node.domain in (DOMAIN, PRIVATE_DOMAIN) or node.op_identifier() in model.functions:
            return True
        if node.domain in _STANDARD_DOMAINS:
            return onnx.defs.has(node.op_type, node.domain)
        return not standard_only and node.domain.startswith(_RUNTIME_DOMAINS)

    roots = (
        model.graph,
        *(function.graph for key, function in model.functions.items() if key[0] != DOMAIN),
    )
    unknown = [node for root in roots for node in root.all_nodes() if not is_known(node)]
    firsts = {(node.domain, node.op_type): node for node in reversed(unknown)}
    return [
        f"cannot {'lower' if standard_only else 'run'} {count} node{'s' * (count > 1)} of type {op_type!r} in "
        f"domain {domain or 'ai.onnx'!r}, such as {label(firsts[domain, op_type])}"
        + (f": ours belongs in domain {DOMAIN!r}" if op_type in operators() else "")
        for (domain, op_type), count in Counter(
            (node.domain, node.op_type) for node in unknown
        ).items()
    ]
