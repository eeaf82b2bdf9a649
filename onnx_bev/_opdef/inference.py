"""All that follows about a call from its attributes and its inputs' types and shapes.

Every route goes through `infer`: onnx's shape hook, the checker, the session, the NumPy functions
and PyTorch's fake tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx_bev._errors import suggest
from onnx_bev._opdef.operator import MAX_ELEMENTS, Operator
from onnx_bev._opdef.shapes import Dim, Shape, Sizes, known, product, show
from onnx_bev._opdef.tensors import Types


class TensorType(NamedTuple):
    """What is known about an input. Either part may be None."""

    dtype: str | None
    shape: Shape | None


@dataclass
class Inference:
    """The result of `infer`."""

    attrs: dict[str, Any]
    """The valid attributes, with defaults filled in."""
    output_dtypes: list[str | None]
    sizes: Sizes
    problems: list[str]


def infer(
    op: Operator,
    attributes: Mapping[str, Any],
    inputs: Mapping[str, TensorType],
    *,
    complete: bool = True,
    new_size: Callable[[str], Dim] | None = None,
) -> Inference:
    """Check a call without its data, and describe its outputs.

    Args:
        op: The operator.
        attributes: The attributes as given. One that is None counts as omitted.
        inputs: The given inputs, by their names in the spec.
        complete: Whether the inputs that `inputs` lacks are known to be omitted.
        new_size: Makes a symbol for a size that depends on the data, given that size's name. It is
            called once for each size, so the outputs share the symbol. Without it they are None.
    """
    problems: list[str] = []
    attrs = _parse_attributes(op, attributes, problems)
    output_dtypes = _infer_types(op, inputs, problems)
    sizes = _match_inputs(op, attrs, inputs, complete)
    if new_size is not None:
        for name in op.data_sizes:
            if name not in sizes:
                sizes[name] = new_size(name)
    _shape_outputs(op, sizes)
    return Inference(attrs, output_dtypes, sizes, problems + sizes.problems)


def _parse_attributes(
    op: Operator, given: Mapping[str, Any], problems: list[str]
) -> dict[str, Any]:
    names = [attribute.name for attribute in op.attributes]
    for name in given:
        if name not in names:
            problems.append(f"unknown attribute {name!r}{suggest(name, names)}")
    attrs = {}
    for attribute in op.attributes:
        value = given.get(attribute.name)
        if value is None:
            value = attribute.default
        if value is None:
            if attribute.required:
                problems.append(f"attribute {attribute.name!r} is missing")
            continue
        try:
            attrs[attribute.name] = attribute.parse(value)
        except ValueError as error:
            problems.append(str(error))
    return attrs


def _infer_types(
    op: Operator, inputs: Mapping[str, TensorType], problems: list[str]
) -> list[str | None]:
    chosen: dict[Types, str] = {}
    chosen_by: dict[Types, str] = {}
    for spec in op.inputs:
        dtype = inputs[spec.name].dtype if spec.name in inputs else None
        if dtype is None:
            continue
        found = f"input {spec.name!r} is {dtype}"
        if dtype not in spec.types.dtypes:
            problems.append(f"{found}, expected {spec.types}")
        elif spec.types not in chosen:
            chosen[spec.types], chosen_by[spec.types] = dtype, spec.name
        elif dtype != chosen[spec.types]:
            problems.append(
                f"{found}, expected {chosen[spec.types]} like {chosen_by[spec.types]!r}"
            )
    for spec in op.outputs:
        if len(spec.types.dtypes) == 1:
            chosen[spec.types] = spec.types.widest
    return [chosen.get(spec.types) for spec in op.outputs]


def _match_inputs(
    op: Operator, attrs: Mapping[str, Any], inputs: Mapping[str, TensorType], complete: bool
) -> Sizes:
    shapes = {name: tensor.shape for name, tensor in inputs.items()}
    absent = [spec.name for spec in op.inputs if complete and spec.name not in inputs]
    sizes = Sizes(attrs, shapes, absent)
    for spec in op.inputs:
        if spec.name in absent and not spec.optional:
            sizes.problems.append(f"input {spec.name!r} is missing")
        if spec.shape is not None:
            sizes.match(spec.name, spec.shape, spec.hint)
    if op.rule is not None:
        op.rule(sizes)
    return sizes


def _shape_outputs(op: Operator, sizes: Sizes) -> None:
    for spec in op.outputs:
        if spec.shape is not None and ("..." not in spec.shape or "..." in sizes):
            sizes.outputs[spec.name] = sizes.fill(spec.shape)
    for name, shape in sizes.outputs.items():
        if shape is None:
            continue
        # An empty axis counts as one, since kernels and NumPy still step over the others.
        if product([dim for dim in shape if known(dim) and dim]) > MAX_ELEMENTS:
            sizes.problems.append(f"output {name!r} of shape {show(shape)} exceeds 2^31 elements")
