"""Tests of input values, and those that several operators share.

A check may run when a model opens, with some sizes still unknown. It then tests what it can, and
runs again once the sizes are known.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnx_bev._opdef.shapes import Dim, Sizes, known, show
from onnx_bev._opdef.tensors import Array

SizeCheck = Callable[[Sizes], "str | None"]


@dataclass(frozen=True)
class Check:
    """A test of the named inputs: `find(sizes, *arrays)` says what is wrong, or returns None."""

    inputs: tuple[str, ...]
    find: Callable[..., str | None]
    condense: Callable[..., SizeCheck] | None = None
    """Does the work of `for_constants` without keeping the arrays."""

    def for_constants(self, *arrays: Array) -> SizeCheck:
        """The test of constant inputs, to repeat whenever the other inputs' sizes change."""
        if self.condense is not None:
            return self.condense(*arrays)
        return lambda sizes: self.find(sizes, *arrays)


def first(name: str, values: Array, wrong: Array) -> str:
    """Name the first element of input `name` at which `wrong` is true."""
    place = np.unravel_index(wrong.argmax(), wrong.shape)
    return f"input {name!r} has {values[place]} at {show(place)}"


def indexes(name: str, limit: Callable[[Sizes], Dim], what: str) -> Check:
    """Every element of the int32 input `name` is at least 0 and below `limit(sizes)`."""

    # Read as unsigned, a negative int32 is 2^31 or more. So one maximum tests both ends.
    def bound(sizes: Sizes) -> int:
        end = limit(sizes)
        return min(end, 2**31) if known(end) else 2**31

    def outside(sizes: Sizes) -> str:
        end = limit(sizes)
        return f"outside the {end} {what}" if known(end) else f"outside the {what}"

    def find(sizes: Sizes, values: Array) -> str | None:
        unsigned = values.view(np.uint32)
        if values.size == 0 or unsigned.max() < bound(sizes):
            return None
        return f"{first(name, values, unsigned >= bound(sizes))}, {outside(sizes)}"

    def condense(values: Array) -> SizeCheck:
        if values.size == 0:
            return lambda sizes: None
        unsigned = values.view(np.uint32)
        greatest = int(unsigned.max())
        culprit = first(name, values, unsigned == greatest)
        return lambda sizes: None if greatest < bound(sizes) else f"{culprit}, {outside(sizes)}"

    return Check((name,), find, condense)


def counts(name: str, total: str, what: str) -> Check:
    """Input `name` holds counts that add up to the size called `total`."""

    def find(sizes: Sizes, values: Array) -> str | None:
        listed = values.tolist()  # Python's sum cannot overflow
        if min(listed, default=0) < 0:
            return f"{first(name, values, values < 0)}, but a count cannot be negative"
        if known(sizes[total]) and sum(listed) != sizes[total]:
            return f"input {name!r} adds up to {sum(listed)}, but there are {sizes[total]} {what}"
        return None

    return Check((name,), find)


def finite(name: str) -> Check:
    """Input `name` has no NaN and no infinity."""

    def find(sizes: Sizes, values: Array) -> str | None:
        good = np.isfinite(values)
        return None if good.all() else f"{first(name, values, ~good)}, but must be finite"

    return Check((name,), find)
