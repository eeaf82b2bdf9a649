"""Deformable attention. A head's channels are summed in registers and written once."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import blocks, load, multiply_add, splat, store
from onnx_bev._opdef import Array

_ONE = np.float32(1)


@helper
def pixel(locations: Array, sample: int, h: int, w: int) -> tuple[float, float]:
    """A sample's x and y in pixels. In float32 they would lose digits on a large level."""
    x = np.float64(locations[np.uint64(2 * sample)]) * w - 0.5
    y = np.float64(locations[np.uint64(2 * sample + 1)]) * h - 0.5
    return x, y


@helper
def touches_level(x: float, y: float, h: int, w: int) -> bool:
    """Whether any of the four pixels around a sample exists. It is false for NaN."""
    return (x >= -1) & (x < w) & (y >= -1) & (y < h)


@helper
def split(position: float) -> tuple[Any, Any]:
    """The pixel before a position, and the share of the pixel after it."""
    before = np.floor(position)
    return np.int64(before), np.float32(position - before)


@functools.cache
def _attend(width: int) -> Any:
    @kernel
    def attend(
        value: Array,
        shapes: Array,
        starts: Array,
        locations: Array,
        weights: Array,
        out: Array,
        first_channel: int,
        last_channel: int,
        start: int,
        stop: int,
    ) -> None:
        """Compute the queries [start, stop), which are counted through the whole batch."""
        _, keys, heads, c = value.shape
        _, queries, _, levels, points = weights.shape
        flat_locations, flat_weights = locations.reshape(-1), weights.reshape(-1)
        key_size = heads * c

        # numba inlines these two, which could not be helpers since they need the constant `width`.
        def add_row(total: Any, at: int, column: int, w: Any, weight: Any, right: Any) -> Any:
            """Add the pixel at offset `at` and the one to its right, where they exist."""
            if column >= 0:
                share = splat(weight * (_ONE - right), width)
                total = multiply_add(share, load(value, at, width), total)
            if column + 1 < w:
                share = splat(weight * right, width)
                total = multiply_add(share, load(value, at + key_size, width), total)
            return total

        def sum_samples(first_sample: int, first_value: int) -> Any:
            """One head of one query. Two sums halve the chain of additions that must wait."""
            upper = lower = splat(0.0, width)
            for level in range(levels):
                h, w = np.int64(shapes[level, 0]), np.int64(shapes[level, 1])
                origin = first_value + starts[level] * key_size
                first = first_sample + level * points
                for sample in range(first, first + points):
                    x, y = pixel(flat_locations, sample, h, w)
                    if not touches_level(x, y, h, w):
                        continue
                    column, right = split(x)
                    row, below = split(y)
                    weight = flat_weights[np.uint64(sample)]
                    at = origin + (row * w + column) * key_size
                    if row >= 0:
                        upper = add_row(upper, at, column, w, (_ONE - below) * weight, right)
                    if row + 1 < h:
                        lower = add_row(lower, at + w * key_size, column, w, below * weight, right)
            return upper + lower

        for query in range(start, stop):
            first_key = query // queries * keys
            for head in range(heads):
                first_sample = (query * heads + head) * levels * points
                for channel in range(first_channel, last_channel, width):
                    offset = head * c + channel
                    total = sum_samples(first_sample, first_key * key_size + offset)
                    store(out, query * key_size + offset, total)

    return attend


def run(
    ctx: Context, value: Array, shapes: Array, starts: Array, locations: Array, weights: Array
) -> tuple[Array]:
    batch, _, heads, c = value.shape
    queries = weights.shape[1]
    out = ctx.buffer("output", (batch, queries, heads * c))
    if not out.size:
        return (out,)
    args = (value, shapes, starts, locations, weights, out)
    for width, start, stop in blocks(c):
        nanoseconds = weights.size * (5 + (stop - start) / 8)
        ctx.split(batch * queries, nanoseconds, _attend(width), *args, start, stop)
    return (out,)
