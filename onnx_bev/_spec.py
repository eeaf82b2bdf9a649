"""What an operator is. Schemas, checks, fake tensors and the reference page all derive from this."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

from onnx_bev._shapes import Pattern, Shape, Sizes, known, product, show

DOMAIN = "onnx_bev"
OPSET = 1
MAX_ELEMENTS = 2**31

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class Types:
    """Allowed element types, widest last. Tensors that share one `Types` share their element type."""

    name: str
    dtypes: tuple[str, ...]

    def __str__(self) -> str:
        return " or ".join(self.dtypes)


F32 = Types("float", ("float32",))
I32 = Types("int32", ("int32",))
I64 = Types("int64", ("int64",))
U8 = Types("uint8", ("uint8",))
FLOATS = Types("T", ("float16", "float32"))
COUNTS = Types("I", ("int32", "int64"))


@dataclass(frozen=True)
class Tensor:
    """An input or output. With no `shape`, the operator's rule decides and `doc` describes it."""

    name: str
    types: Types
    shape: Pattern | None
    doc: str
    optional: bool = False
    hint: str = ""
    """Added to the error when the shape would fit with its last two axes swapped."""
    used_rows: str = ""
    """For an output padded with zeros, the output that counts its real rows."""


@dataclass(frozen=True)
class Attribute:
    """An int, float or bool attribute. Bounds are inclusive unless `exclusive`."""

    name: str
    kind: type
    doc: str
    low: float | None = None
    high: float | None = None
    exclusive: bool = False
    required: bool = True
    default: int | None = None

    @property
    def allowed(self) -> str:
        if self.kind is bool:
            return "0 or 1"
        above, below = (">", "<") if self.exclusive else (">=", "<=")
        bounds = [f"{sign} {at:g}" for sign, at in ((above, self.low), (below, self.high)) if at is not None]
        noun = "a 32-bit integer" if self.kind is int else "a finite float"
        return f"{noun} {' and '.join(bounds)}".strip()

    def parse(self, value: Any) -> int | float:
        """Return `value` as a saved model would hold it, or raise ValueError."""
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            value = value.item()
        if self.kind is float:
            valid = isinstance(value, int | float) and abs(value) <= float(np.finfo(np.float32).max)
            parsed: int | float = float(np.float32(value)) if valid else 0
        else:
            valid = isinstance(value, int) and (value in (0, 1) if self.kind is bool else abs(value) < 2**31)
            parsed = int(value) if valid else 0
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        if not valid or not (low < parsed < high if self.exclusive else low <= parsed <= high):
            raise ValueError(f"attribute {self.name!r} is {value!r:.60}, expected {self.allowed}")
        return parsed


def positive(name: str, doc: str, default: int | None = None) -> Attribute:
    return Attribute(name, int, doc, low=1, required=default is None, default=default)


@dataclass(frozen=True)
class Check:
    """A test of input values: `find(sizes, *arrays)` says what is wrong, or returns None."""

    inputs: tuple[str, ...]
    find: Callable[..., str | None]


@dataclass(frozen=True)
class Case:
    """An example call, for tests and docs. `expected` is worked out from the definition, not by code."""

    name: str
    inputs: Mapping[str, Array]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    expected: Mapping[str, Any] = field(default_factory=dict)
    error: str = ""
    """For a call that must be refused: a part of the message."""

    def but(self, name: str, error: str = "", **changes: Any) -> Case:
        """The same call with some inputs or attributes replaced; inputs keep their type unless arrays."""
        inputs, attrs = dict(self.inputs), dict(self.attrs)
        for key, value in changes.items():
            if isinstance(value, np.ndarray):
                inputs[key] = value
            elif key in inputs:
                inputs[key] = np.array(value, inputs[key].dtype)
            else:
                attrs[key] = value
        return Case(name, inputs, attrs, error=error)


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    package: str
    """The operator's folder, from which `part` loads the rest on first use."""
    doc: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attributes: tuple[Attribute, ...] = ()
    rule: Callable[[Sizes], None] | None = None
    """Whatever the shape patterns cannot say. It must cope with unknown sizes and missing attributes."""
    checks: tuple[Check, ...] = ()
    upstream: str = ""
    """Where the operator comes from, and how ours differs."""
    since: int = 1

    @property
    def function_name(self) -> str:
        return self.package.rpartition(".")[2]

    @functools.cache  # noqa: B019 - operators live as long as the process
    def part(self, name: str) -> ModuleType:
        return importlib.import_module(f"{self.package}.{name}")

    def parse_attributes(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Return the valid attributes, with defaults filled in, and the problems with the others."""
        names = [attribute.name for attribute in self.attributes]
        problems = [f"unknown attribute {name!r}{suggest(name, names)}" for name in given if name not in names]
        attrs: dict[str, Any] = {}
        for attribute in self.attributes:
            value = given.get(attribute.name, attribute.default)
            if value is not None:
                try:
                    attrs[attribute.name] = attribute.parse(value)
                except ValueError as error:
                    problems.append(str(error))
            elif attribute.required:
                problems.append(f"attribute {attribute.name!r} is missing")
        return attrs, problems

    def infer_types(self, dtypes: Mapping[str, str | None]) -> tuple[list[str | None], list[str]]:
        """Return each output's element type, None where unknown, and the problems with the inputs' types."""
        chosen: dict[Types, tuple[str, str]] = {}
        problems = []
        for tensor in self.inputs:
            dtype = dtypes.get(tensor.name)
            if dtype is None:
                continue
            if dtype not in tensor.types.dtypes:
                problems.append(f"input {tensor.name!r} is {dtype}, expected {tensor.types}")
                continue
            first, wanted = chosen.setdefault(tensor.types, (tensor.name, dtype))
            if dtype != wanted:
                problems.append(f"input {tensor.name!r} is {dtype}, expected {wanted} like {first!r}")
        outputs = [
            types.dtypes[0] if len(types.dtypes) == 1 else chosen[types][1] if types in chosen else None
            for types in (tensor.types for tensor in self.outputs)
        ]
        return outputs, problems

    def infer_sizes(
        self, attrs: Mapping[str, Any], shapes: Mapping[str, Shape | None], *, complete: bool = True
    ) -> Sizes:
        """Apply the shape rules. If `complete`, inputs that `shapes` lacks are known to be omitted."""
        sizes = Sizes(attrs, shapes, (t.name for t in self.inputs if complete and t.name not in shapes))
        for tensor in self.inputs:
            if tensor.name in sizes.absent and not tensor.optional:
                sizes.problems.append(f"input {tensor.name!r} is missing")
            if tensor.shape is not None:
                sizes.match(tensor.name, tensor.shape, tensor.hint)
        if self.rule:
            self.rule(sizes)
        for tensor in self.outputs:
            if tensor.shape is not None:
                sizes.outputs[tensor.name] = sizes.fill(tensor.shape)
        for name, shape in sizes.outputs.items():
            # An empty axis counts as one, since kernels and NumPy still step over the others.
            if shape and product([dim for dim in shape if known(dim) and dim]) > MAX_ELEMENTS:
                sizes.problems.append(f"output {name!r} of shape {show(shape)} exceeds 2^31 elements")
        return sizes


def suggest(name: str, candidates: Iterable[str]) -> str:
    import difflib

    by_lower = {candidate.lower(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    return f" (did you mean {by_lower[nearest[0]]!r}?)" if nearest else ""
