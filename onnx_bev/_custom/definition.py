"""A user's operator as a spec, with all that can be checked where it is written."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import onnx

from onnx_bev._custom import running, shaping
from onnx_bev._custom.signature import read_attributes, read_tensors
from onnx_bev._errors import InputError
from onnx_bev._opdef import INT, Attribute, Operator, TensorSpec
from onnx_bev._ops.registry import custom_operator
from onnx_bev._passes.foreign.table import CONVERTERS

_FULL_NAME = re.compile(r"([A-Za-z_][\w.-]*)::([A-Za-z_]\w*)", re.ASCII)
_RESERVED_DOMAIN = re.compile(r"(ai\.onnx|onnx|onnx_bev|com\.microsoft|aten|prim)(\..*)?")
_serial_numbers = itertools.count()


@dataclass
class Functions:
    """The user's own code."""

    body: Callable[..., Any]
    lowering: Callable[..., Any] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Definition(Operator):
    """An operator whose parts are a user's functions, and not modules in a folder."""

    functions: Functions
    torch_name: str

    @property
    def function_name(self) -> str:
        return self.torch_name

    @property
    def has_lowering(self) -> bool:
        return self.functions.lowering is not None

    def part(self, name: str) -> Any:  # type: ignore[override]
        if name == "lowering":
            from onnx_bev._custom import lowering

            assert self.functions.lowering is not None
            build = functools.partial(lowering.build, self, self.functions.lowering)
            return SimpleNamespace(build=build)
        run = functools.partial(running.run, self, self.functions.body)
        if name == "kernel":
            return SimpleNamespace(run=lambda ctx, /, *inputs, **attrs: run(*inputs, **attrs))
        return SimpleNamespace(run=run)


def define(
    name: str,
    input_texts: Mapping[str, str],
    output_texts: Mapping[str, str],
    shapes: Callable[..., Any] | None,
    body: Callable[..., Any],
) -> Definition:
    """The spec for `onnx_bev.operator`'s arguments. Raises InputError if they make none."""
    domain, op_type = _free_name(name)
    inputs, outputs = read_tensors("input", input_texts), read_tensors("output", output_texts)
    attributes = read_attributes(body, inputs)
    _check_tensors(inputs, outputs)
    _check_shapes(inputs, outputs, attributes, shapes)

    input_sizes, output_sizes = _size_names(inputs), _size_names(outputs)
    attributes = tuple(
        _as_size(item) if item.name in input_sizes + output_sizes else item for item in attributes
    )
    given = {*input_sizes, *(item.name for item in attributes)}
    return Definition(
        op_type,
        __package__,
        inspect.getdoc(body) or "",
        inputs,
        outputs,
        attributes,
        rule=functools.partial(shaping.rule, inputs, outputs, attributes, shapes),
        data_sizes=tuple(size for size in output_sizes if size not in given),
        domain=domain,
        functions=Functions(body),
        # PyTorch cannot replace an op that a compiled graph may hold, so each gets a new name.
        torch_name=f"custom_{op_type}_{next(_serial_numbers)}",
    )


def _free_name(name: str) -> tuple[str, str]:
    found = _FULL_NAME.fullmatch(name) if isinstance(name, str) else None
    if found is None:
        raise InputError("the name must be a domain of your own and a type, like 'acme::RowMax'")
    domain, op_type = found.groups()
    if _RESERVED_DOMAIN.fullmatch(domain):
        raise InputError(f"the domain {domain!r} is reserved; choose one of your own")
    if (domain, op_type) in CONVERTERS:
        raise InputError("onnx_bev converts that node already, so it needs no operator of yours")
    if custom_operator(domain, op_type) is None and onnx.defs.has(op_type, domain):
        raise InputError("other code has given onnx a schema of that name")
    return domain, op_type


def _check_tensors(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> None:
    required = [spec for spec in inputs if not spec.optional]
    if not required:
        raise InputError("at least one input must be required")
    by_label = {spec.types.name: spec.types for spec in (*inputs, *outputs)}
    for spec in (*inputs, *outputs):
        if by_label[spec.types.name] != spec.types:
            raise InputError(f"the label {spec.types.name!r} stands for two lists of types")
    for spec in outputs:
        if spec.optional:
            raise InputError(f"output {spec.name!r} cannot be optional")
        if len(spec.types.dtypes) > 1 and all(spec.types != other.types for other in required):
            raise InputError(
                f"output {spec.name!r} can be {spec.types}, so a required input must have "
                "the same types, to say which"
            )


def _check_shapes(
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    attributes: Sequence[Attribute],
    shapes: Callable[..., Any] | None,
) -> None:
    has_leading_axes = "..." in _size_names([spec for spec in inputs if not spec.optional])
    for spec in outputs:
        if (spec.shape is None) == (shapes is None):
            raise InputError(
                f"output {spec.name!r} needs either a shape in its text or the function `shapes`, "
                "and not both"
            )
        if "..." in (spec.shape or ()) and not has_leading_axes:
            raise InputError(f"output {spec.name!r} has '...', but no required input has")
    if shapes is None:
        return
    try:
        inspect.signature(shapes).bind(*inputs, **{item.name: None for item in attributes})
    except (TypeError, ValueError) as error:
        raise InputError(
            f"`shapes` must take each input, and each attribute by name: {error}"
        ) from None


def _size_names(specs: Sequence[TensorSpec]) -> list[str]:
    sizes = (size for spec in specs for size in spec.shape or ())
    return list(dict.fromkeys(size for size in sizes if isinstance(size, str)))


def _as_size(attribute: Attribute) -> Attribute:
    """An attribute that a shape names."""
    if attribute.kind is not INT or min([attribute.default or 0, *attribute.choices]) < 0:
        raise InputError(f"attribute {attribute.name!r} is used as a size, so must be an int >= 0")
    return dataclasses.replace(attribute, low=0)
