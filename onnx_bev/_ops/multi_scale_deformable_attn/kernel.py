"""Deformable attention. A head's channels are summed in registers and written once."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._compute.simd import blocks, load, multiply_add, splat, store
from onnx_bev._spec import Array

_ONE = np.float32(1)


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
        """Compute (item, query) pairs [start, stop)."""
        _, keys, heads, c = value.shape
        _, queries, _, levels, points = weights.shape
        flat_locations, flat_weights, step = locations.reshape(-1), weights.reshape(-1), heads * c
        for pair in range(start, stop):
            item = pair // queries
            for head in range(heads):
                for channel in range(first_channel, last_channel, width):
                    upper = lower = splat(0.0, width)  # two sums halve the chain of dependent additions
                    for level in range(levels):
                        h, w = np.int64(shapes[level, 0]), np.int64(shapes[level, 1])
                        origin = (item * keys + starts[level]) * step + head * c + channel
                        first = ((pair * heads + head) * levels + level) * points
                        for sample in range(first, first + points):
                            x = np.float64(flat_locations[np.uint64(2 * sample)]) * w - 0.5
                            y = np.float64(flat_locations[np.uint64(2 * sample + 1)]) * h - 0.5
                            if not ((x >= -1) & (x < w) & (y >= -1) & (y < h)):
                                continue
                            x0, y0 = np.floor(x), np.floor(y)
                            column, row = np.int64(x0), np.int64(y0)
                            right, weight = np.float32(x - x0), flat_weights[np.uint64(sample)]
                            left, bottom = _ONE - right, np.float32(y - y0)
                            top, bottom = (_ONE - bottom) * weight, bottom * weight
                            at = origin + (row * w + column) * step
                            has_left, has_right = column >= 0, column + 1 < w
                            if row >= 0:
                                if has_left:
                                    upper = multiply_add(splat(top * left, width), load(value, at, width), upper)
                                if has_right:
                                    upper = multiply_add(
                                        splat(top * right, width), load(value, at + step, width), upper
                                    )
                            if row + 1 < h:
                                at += w * step
                                if has_left:
                                    lower = multiply_add(splat(bottom * left, width), load(value, at, width), lower)
                                if has_right:
                                    lower = multiply_add(
                                        splat(bottom * right, width), load(value, at + step, width), lower
                                    )
                    store(out, pair * step + head * c + channel, upper + lower)

    return attend


def run(ctx: Context, value: Array, shapes: Array, starts: Array, locations: Array, weights: Array) -> tuple[Array]:
    batch, _, heads, c = value.shape
    queries = weights.shape[1]
    out = ctx.buffer("output", (batch, queries, heads * c))
    for width, start, stop in blocks(c) if out.size else ():
        cost = weights.size * (5 + (stop - start) / 8)
        ctx.split(batch * queries, cost, _attend(width), value, shapes, starts, locations, weights, out, start, stop)
    return (out,)
