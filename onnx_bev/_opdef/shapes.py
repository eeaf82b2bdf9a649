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
    """Whether all of `dims` are plain numbers."""
    return all(type(dim) is int for dim in dims)


def _opaque(*dims: Dim) -> bool:
    """Whether one of `dims` allows no arithmetic. A SymInt does allow it."""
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


def may_match(shape: Sequence[Dim], other: Sequence[Dim]) -> bool:
    """Whether two shapes have one rank, and agree wherever both have a number."""
    if len(shape) != len(other):
        return False
    return not any(known(a, b) and a != b for a, b in zip(shape, other, strict=True))


class Sizes:
    """What is known about one call: named sizes, its tensors' shapes, and what is wrong with them.

    `sizes[name]` is an attribute, or a size that a pattern or a rule has named. It is None while
    it is unknown.
    """

    def __init__(
        self, attrs: Mapping[str, Any], shapes: Mapping[str, Shape | None], absent: Iterable[str]
    ) -> None:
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

    def __contains__(self, name: str) -> bool:
        return name in self._dims

    def match(self, name: str, pattern: Pattern, hint: str = "") -> None:
        """Check input `name` against `pattern`, and learn the sizes that the pattern names."""
        shape = self.inputs.get(name)
        if shape is None:
            return
        wrong = f"input {name!r} has shape {show(shape)}, expected {show(pattern)}"
        if pattern[:1] == ("...",):
            pattern = pattern[1:]
            shape = shape[max(len(shape) - len(pattern), 0) :]
        if not may_match(shape, pattern):
            transposed = shape[:-2] + shape[-2:][::-1]
            if hint and may_match(transposed, pattern):
                wrong += f": {hint}"
            self.problems.append(wrong)
            return
        for dim, size in zip(shape, pattern, strict=True):
            if isinstance(size, int):
                continue
            earlier = self[size]
            if known(dim, earlier) and dim != earlier:
                self.problems.append(
                    f"{wrong} with {size} = {earlier} (from {self._origins[size]})"
                )
            elif earlier is None or (known(dim) and not known(earlier)):
                self[size] = dim
                self._origins[size] = f"input {name!r}"

    def at_least(self, name: str, size: str, minimum: int | str, hint: str = "") -> None:
        """Require `size`, an axis of input `name`, to reach a number or another size."""
        bound = self[minimum] if isinstance(minimum, str) else minimum
        if not known(self[size], bound) or self[size] >= bound:
            return
        problem = (
            f"input {name!r} has shape {show(self.inputs[name] or ())}, "
            f"but {size} = {self[size]} must be at least {bound}"
        )
        self.problems.append(f"{problem}: {hint}" if hint else problem)

    def fill(self, pattern: Pattern) -> Shape:
        """The shape that `pattern` stands for. A rule must have set any "..." to some axes."""
        if pattern[:1] == ("...",):
            return (*self["..."], *self.fill(pattern[1:]))
        return tuple(self[size] if isinstance(size, str) else size for size in pattern)
