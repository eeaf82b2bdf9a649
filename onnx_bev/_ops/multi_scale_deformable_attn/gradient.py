"""The gradients of deformable attention, for training in PyTorch. They are no node of the domain.

One head of one frame is the unit of work. It alone adds to its part of the value's gradient, so the
result does not depend on the threads.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._compute.simd import blocks, load, multiply_add, splat, store, total
from onnx_bev._opdef import Array
from onnx_bev._ops.multi_scale_deformable_attn.kernel import pixel, split, touches_level

_ONE = np.float32(1)


@functools.cache
def _differentiate(width: int) -> Any:
    @kernel
    def differentiate(
        grad: Array,
        value: Array,
        shapes: Array,
        starts: Array,
        locations: Array,
        weights: Array,
        grad_value: Array,
        grad_locations: Array,
        grad_weights: Array,
        channel: int,
        start: int,
        stop: int,
    ) -> None:
        """Add what `width` channels contribute, for the heads [start, stop) of the whole batch."""
        _, keys, heads, c = value.shape
        _, queries, _, levels, points = weights.shape
        flat_locations, flat_weights = locations.reshape(-1), weights.reshape(-1)
        key_size = heads * c

        # numba inlines these two, which could not be helpers since they need the constant `width`.
        def corner(exists: bool, at: int, share: Any, upstream: Any) -> Any:
            """Add a corner's share of the gradient to its pixel, and return the pixel."""
            found = splat(0.0, width)
            if exists:
                found = load(value, at, width)
                added = multiply_add(splat(share, width), upstream, load(grad_value, at, width))
                store(grad_value, at, added)
            return found

        def add_sample(sample: int, origin: int, h: Any, w: Any, upstream: Any) -> None:
            x, y = pixel(flat_locations, sample, h, w)
            if not touches_level(x, y, h, w):
                return
            (column, right), (row, below) = split(x), split(y)
            weight = flat_weights[np.uint64(sample)]
            top_share, bottom_share = weight * (_ONE - below), weight * below
            has_left, has_right, has_top, has_bottom = (
                column >= 0,
                column + 1 < w,
                row >= 0,
                row + 1 < h,
            )
            top = origin + (row * w + column) * key_size
            bottom = top + w * key_size
            top_left = corner(has_top & has_left, top, top_share * (_ONE - right), upstream)
            top_right = corner(has_top & has_right, top + key_size, top_share * right, upstream)
            bottom_left = corner(
                has_bottom & has_left, bottom, bottom_share * (_ONE - right), upstream
            )
            bottom_right = corner(
                has_bottom & has_right, bottom + key_size, bottom_share * right, upstream
            )

            top_slope, bottom_slope = top_right - top_left, bottom_right - bottom_left
            upper = multiply_add(splat(right, width), top_slope, top_left)
            along_y = multiply_add(splat(right, width), bottom_slope, bottom_left) - upper
            along_x = multiply_add(splat(below, width), bottom_slope - top_slope, top_slope)
            sampled = multiply_add(splat(below, width), along_y, upper)
            grad_weights[np.uint64(sample)] += total(sampled * upstream)
            grad_locations[np.uint64(2 * sample)] += weight * w * total(along_x * upstream)
            grad_locations[np.uint64(2 * sample + 1)] += weight * h * total(along_y * upstream)

        for unit in range(start, stop):
            frame, head = unit // heads, unit % heads
            offset = head * c + channel
            for query in range(frame * queries, (frame + 1) * queries):
                upstream = load(grad, query * key_size + offset, width)
                for level in range(levels):
                    h, w = np.int64(shapes[level, 0]), np.int64(shapes[level, 1])
                    origin = (frame * keys + starts[level]) * key_size + offset
                    first = ((query * heads + head) * levels + level) * points
                    for sample in range(first, first + points):
                        add_sample(sample, origin, h, w, upstream)

    return differentiate


def gradients(
    ctx: Context,
    grad: Array,
    value: Array,
    shapes: Array,
    starts: Array,
    locations: Array,
    weights: Array,
) -> tuple[Array, Array, Array]:
    """The gradients of `value`, `locations` and `weights`, which must have passed the checks."""
    batch, _, heads, c = value.shape
    grad_value, grad_locations, grad_weights = map(np.zeros_like, (value, locations, weights))
    inputs = (grad, value, shapes, starts, locations, weights)
    outputs = (grad_value, grad_locations.reshape(-1), grad_weights.reshape(-1))
    for width, start, stop in blocks(c):
        nanoseconds = weights.size * (10 + width / 3)
        for channel in range(start, stop, width):
            ctx.split(batch * heads, nanoseconds, _differentiate(width), *inputs, *outputs, channel)
    return grad_value, grad_locations, grad_weights
