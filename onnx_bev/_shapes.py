"""Shape rules over ints, ONNX symbols (str), unknown sizes (None) and torch SymInts.

Only plain ints are ever compared, so a rule adds no guard to a torch trace.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Dim = Any
Shape = tuple[Dim, ...]
Pattern = tuple[int | str, ...]
"""Fixed sizes and size names. A leading "..." stands for any number of axes."""


def known(*dims: Dim) -> bool:
    return all(type(dim) is int for dim in dims)


def _opaque(*dims: Dim) -> bool:
    return any(dim is None or isinstance(dim, str) for dim in dims)


def plus(dim: Dim, amount: int) -> Dim:
    return None if _opaque(dim) else dim + amount


def product(dims: Sequence[Dim] | None) -> Dim:
    return None if dims is None or _opaque(*dims) else math.prod(dims)


def least(dim: Dim, limit: Dim) -> Dim:
    if _opaque(dim, limit):
        return None
    return min(dim, limit) if known(dim) else dim.__sym_min__(limit)


def show(shape: Iterable[Dim]) -> str:
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


class Sizes:
    """What is known about one call: named sizes, the shapes of its tensors, and what is wrong with them."""

    def __init__(self, attrs: Mapping[str, Any], shapes: Mapping[str, Shape | None], absent: Iterable[str]) -> None:
        self.attrs = attrs
        self.inputs = shapes
        """The inputs known to be given; the shape is None where even the rank is unknown."""
        self.absent = frozenset(absent)
        """The inputs known to be omitted. An onnx hook cannot tell those from untyped ones."""
        self.outputs: dict[str, Shape | None] = {}
        self.problems: list[str] = []
        self._dims: dict[str, Dim] = dict(attrs)
        self._origins = {name: f"attribute {name!r}" for name in attrs}

    def __getitem__(self, name: str) -> Dim:
        return self._dims.get(name)

    def __setitem__(self, name: str, dim: Dim) -> None:
        self._dims[name] = dim

    def match(self, name: str, pattern: Pattern, hint: str = "") -> None:
        """Check an input against `pattern` and learn the sizes that it names."""
        shape = self.inputs.get(name)
        if shape is None:
            return
        wrong = f"input {name!r} has shape {show(shape)}, expected {show(pattern)}"
        if pattern[:1] == ("...",):
            pattern = pattern[1:]
            shape = shape[-len(pattern) :]

        def fits(dims: Shape) -> bool:
            return len(dims) == len(pattern) and not any(
                known(dim, wanted) and dim != wanted for dim, wanted in zip(dims, pattern, strict=True)
            )

        if not fits(shape):
            transposed = len(shape) > 1 and fits((*shape[:-2], shape[-1], shape[-2]))
            self.problems.append(f"{wrong}: {hint}" if hint and transposed else wrong)
            return
        for dim, size in zip(shape, pattern, strict=True):
            if isinstance(size, int):
                continue
            if known(dim, self[size]) and dim != self[size]:
                self.problems.append(f"{wrong} with {size} = {self[size]} (from {self._origins[size]})")
            elif self[size] is None or (known(dim) and not known(self[size])):
                self[size], self._origins[size] = dim, f"input {name!r}"

    def at_least(self, name: str, size: str, minimum: int | str, hint: str = "") -> None:
        """Require `size`, an axis of input `name`, to reach a number or another size."""
        bound = self[minimum] if isinstance(minimum, str) else minimum
        if known(self[size], bound) and self[size] < bound:
            self.problems.append(
                f"input {name!r} has shape {show(self.inputs[name] or ())}, "
                f"but {size} = {self[size]} must be at least {bound}" + (f": {hint}" if hint else "")
            )

    def fill(self, pattern: Pattern) -> Shape:
        return tuple(self[size] if isinstance(size, str) else size for size in pattern)
