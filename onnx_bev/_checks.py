"""Value checks that several operators share. A limit that is not known yet is checked on the first run."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnx_bev._shapes import Dim, Sizes, known, show
from onnx_bev._spec import Array, Check


def first(name: str, values: Array, wrong: Array) -> str:
    """Name the first element of input `name` at which `wrong` is true."""
    place = np.unravel_index(wrong.argmax(), wrong.shape)
    return f"input {name!r} has {values[place]} at {show(place)}"


def indexes(name: str, limit: Callable[[Sizes], Dim], what: str) -> Check:
    """Every element of the int32 input `name` lies in [0, limit)."""

    def find(sizes: Sizes, values: Array) -> str | None:
        end = limit(sizes)
        unsigned = values.view(np.uint32)  # one pass finds negative values too
        bound = min(end, 2**31) if known(end) else 2**31
        if values.size == 0 or unsigned.max() < bound:
            return None
        count = f"{end} " if known(end) else ""
        return f"{first(name, values, unsigned >= bound)}, outside the {count}{what}"

    return Check((name,), find)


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
    def find(sizes: Sizes, values: Array) -> str | None:
        good = np.isfinite(values)
        return None if good.all() else f"{first(name, values, ~good)}, but must be finite"

    return Check((name,), find)
