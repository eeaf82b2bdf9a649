"""Checking one of our nodes against its operator's spec."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from onnx_bev._opdef import Array, Operator, TensorSpec
from onnx_bev._opdef.inference import TensorType, infer
from onnx_bev._opdef.shapes import Shape, Sizes, known, may_match, show
from onnx_bev._passes.foreign.faults import explain
from onnx_bev._passes.graph.values import dtype_of, is_used, set_shape, shape_of
from onnx_bev._passes.shapes.sweep import declared
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._tracing import data_type


@dataclass
class Site:
    """One of our nodes, and all that the model says about it."""

    node: ir.Node
    op: Operator
    attrs: dict[str, Any]
    sizes: Sizes
    problems: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> dict[str, ir.Value]:
        """The given inputs by their names in the spec. Edits to earlier nodes show here."""
        return _given(self.node, self.op)

    def constant_inputs(self, constants: Constants) -> dict[str, Array]:
        arrays = {name: constants.get(value) for name, value in self.inputs.items()}
        return {name: array for name, array in arrays.items() if array is not None}


def _given(node: ir.Node, op: Operator) -> dict[str, ir.Value]:
    pairs = zip(op.inputs, node.inputs, strict=False)
    return {spec.name: value for spec, value in pairs if value is not None}


def inspect(node: ir.Node, op: Operator, constants: Constants) -> Site:
    """Check a node whose inputs have been inferred, and give its outputs their types and shapes."""
    given = _given(node, op)
    checked = _checked_constants(op, given, constants)
    types = {name: TensorType(dtype_of(value), shape_of(value)) for name, value in given.items()}
    types |= {name: TensorType(array.dtype.name, array.shape) for name, array in checked.items()}
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    found = infer(op, attributes, types, new_size=lambda size: _symbol(node, op, size))

    site = Site(node, op, found.attrs, found.sizes)
    site.problems += _count_problems(node, op) + found.problems + _attribute_type_problems(site)
    if not site.problems:
        site.problems += _value_problems(site, checked)
    is_sound = not site.problems
    for spec, value, dtype in zip(op.outputs, node.outputs, found.output_dtypes, strict=False):
        _check_presence(site, spec, value)
        _settle_type(site, spec, value, dtype)
        _settle_shape(site, spec, value, site.sizes.outputs.get(spec.name) if is_sound else None)
    return site


def _checked_constants(
    op: Operator, given: dict[str, ir.Value], constants: Constants
) -> dict[str, Array]:
    """The constant inputs whose values a check looks at. Other weights are left unread."""
    names = {name for check in op.checks for name in check.inputs}
    arrays = {name: constants.get(value) for name, value in given.items() if name in names}
    return {name: array for name, array in arrays.items() if array is not None}


def _symbol(node: ir.Node, op: Operator, size: str) -> str | None:
    """A name for a size that outputs share. An output's name makes it unique to the node."""
    if not op.outputs_share(size):
        return None
    return f"{size}_of_{next((value.name for value in node.outputs if value.name), node.name)}"


def _count_problems(node: ir.Node, op: Operator) -> list[str]:
    problems = []
    if len(node.inputs) > len(op.inputs):
        problems.append(f"it has {len(node.inputs)} inputs, expected {len(op.inputs)}")
    if len(node.outputs) != len(op.outputs):
        problems.append(f"it has {len(node.outputs)} outputs, expected {len(op.outputs)}")
    return problems


def _attribute_type_problems(site: Site) -> list[str]:
    """A call may pass 1 for a float, but a file may not: onnx's checker would refuse it."""
    problems = []
    for attribute in site.op.attributes:
        given = site.node.attributes.get(attribute.name)
        expected = attribute.kind.onnx_type
        if attribute.name in site.attrs and given is not None and given.type.name != expected:
            problems.append(
                f"attribute {attribute.name!r} is of type {given.type.name}, expected {expected}"
            )
    return problems


def _value_problems(site: Site, arrays: dict[str, Array]) -> list[str]:
    problems = []
    usable = dict(arrays)
    for check in site.op.checks:
        if not all(name in usable for name in check.inputs):
            continue
        if problem := check.find(site.sizes, *(usable[name] for name in check.inputs)):
            problems.append(explain(problem, site.node.doc_string or ""))
            for name in check.inputs:  # a later check may rely on this one
                del usable[name]
    return problems


def _check_presence(site: Site, spec: TensorSpec, value: ir.Value) -> None:
    if not spec.optional and not value.name:
        site.problems.append(f"output {spec.name!r} is missing")
    elif spec.optional and spec.name not in site.sizes.outputs and is_used(value):
        site.problems.append(f"output {spec.name!r} does not exist with these inputs")


def _settle_type(site: Site, spec: TensorSpec, value: ir.Value, inferred: str | None) -> None:
    claimed = dtype_of(ir.Value(type=declared(value).type))
    possible = (inferred,) if inferred else spec.types.dtypes
    if claimed is not None and claimed not in possible:
        site.problems.append(
            f"output {spec.name!r} is declared as {claimed}, but is {inferred or spec.types}"
        )
        claimed = None
    dtype = inferred or claimed
    value.type = None if dtype is None else ir.TensorType(data_type(dtype))


def _settle_shape(site: Site, spec: TensorSpec, value: ir.Value, inferred: Shape | None) -> None:
    claimed = declared(value).shape
    if claimed is None or inferred is None:
        set_shape(value, claimed if inferred is None else inferred)
    elif not may_match(claimed, inferred):
        site.problems.append(
            f"output {spec.name!r} is declared as {show(claimed)}, but is {show(inferred)}"
        )
    else:
        # Only declared names are kept. A number that the rules cannot confirm may be left over
        # from the exporter's example, and onnxruntime would build it into the graph.
        pairs = zip(claimed, inferred, strict=True)
        dims = [name if isinstance(name, str) and not known(dim) else dim for name, dim in pairs]
        set_shape(value, tuple(dims))
