"""Sorting floats as integers."""

from __future__ import annotations

from typing import Any

INDEX_BITS = 0xFFFFFFFF
"""`key & INDEX_BITS` is the index in a `sort_key`."""


def sort_key(bits: Any, index: Any) -> Any:
    """An int64 that sorts like the pair (float, index). It takes numbers or arrays.

    `bits` is a float32 read as an int32, and then widened to int64. A float is a sign and a
    magnitude, with the exponent above the fraction. So positive floats already sort like their
    bits, and negative ones in reverse. Shifting the sign down gives all ones for a negative float
    and zero otherwise, which flips the magnitude of just the negative ones. -0.0 sorts before 0.0.

    With the index in the low half, keys are distinct, so any sort of them is stable.
    """
    flip = bits >> 31 & 0x7FFFFFFF
    return (bits ^ flip) << 32 | index
