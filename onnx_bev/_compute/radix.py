"""Sorting integer keys. On a grid's keys this is five times as fast as NumPy's sort."""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.jit import kernel
from onnx_bev._opdef import Array

_MOST_DIGIT_BITS = 11


@kernel
def _sort_by_digit(
    keys: Array, rows: Array | None, shift: int, bits: int, new_keys: Array, new_rows: Array | None
) -> None:
    """A counting sort, which keeps the order of the keys that share a digit."""
    mask = (1 << bits) - 1
    places = np.zeros(mask + 1, np.uint64)
    one = np.uint64(1)
    for key in keys:
        places[np.uint64(key >> shift & mask)] += one
    total = np.uint64(0)
    for digit in range(mask + 1):
        places[digit], total = total, total + places[digit]
    for i in range(len(keys)):
        bucket = np.uint64(keys[i] >> shift & mask)
        place = places[bucket]
        places[bucket] = place + one
        new_keys[place] = keys[i]
        if rows is not None and new_rows is not None:
            new_rows[place] = rows[i]


def radix_sort(keys: Array, rows: Array | None = None) -> None:
    """Sort int64 keys, none of them negative, in place. `rows` is reordered along with them."""
    length = int(keys.max(initial=0)).bit_length()
    passes = -(-length // _MOST_DIGIT_BITS)
    if not passes:
        return
    bits = -(-length // passes)
    source = keys, rows
    target = np.empty_like(keys), None if rows is None else np.empty_like(rows)
    for number in range(passes):
        _sort_by_digit(*source, number * bits, bits, *target)
        source, target = target, source
    if source[0] is not keys:
        keys[:] = source[0]
        if rows is not None:
            rows[:] = source[1]
