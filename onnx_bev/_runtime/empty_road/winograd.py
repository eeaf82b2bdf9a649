"""A 3x3 convolution of 4x4 cells in 36 products rather than 144: Winograd's F(4x4, 3x3).

Along one axis, three weights are a polynomial's coefficients. Its values at six points are
multiplied by six mixes of six inputs, and four mixes of those products are the outputs. A tile does
that along both axes. The points are 0, A, -A, B, -B and infinity.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import LANES, load, multiply_add, splat, store
from onnx_bev._opdef import Array
from onnx_bev._runtime.empty_road.products import BLOCK, aligned, finish, in_panels, multiply

_A, _B = 0.625, 1.5
"""They round less than the usual 1 and 2, since their powers stay nearer to 1."""
_FIRST, _NEXT = np.int64(0), np.int64(LANES)
"""For a plain number, numba would compile each helper once more."""
_PLANE = BLOCK + 1
"""The rows of scratch for each of the 36 products. The spare one staggers them in the cache."""


def pack(weights: Array) -> Array:
    """The panels of the 36 products, from weights `[9, Cin, Cout]`."""
    points = np.array([0, _A, -_A, _B, -_B])
    divisors = (points[:, None] - points + np.eye(5)).prod(1, keepdims=True)
    mix = np.vstack([points[:, None] ** [0, 1, 2] / divisors, [0, 0, 1]])
    panels = in_panels(weights)
    mixed = aligned((36, *panels.shape[1:]))
    np.matmul(np.kron(mix, mix).astype(np.float32), panels.reshape(9, -1), mixed.reshape(36, -1))
    return mixed


@helper
def _plus(total: Any, factor: float, term: Any) -> Any:
    return multiply_add(splat(np.float32(factor), LANES), term, total)


@helper
def _mix_inputs(d: tuple[Any, ...], mixed: Array, at: int, step: int) -> None:
    """Store the six mixes of six inputs. Those of A and -A differ in the sign of the odd inputs."""
    even_a, odd_a = _plus(d[4], -_B * _B, d[2]), _plus(d[3], -_B * _B, d[1])
    even_b, odd_b = _plus(d[4], -_A * _A, d[2]), _plus(d[3], -_A * _A, d[1])
    store(mixed, at, _plus(even_a, -_A * _A, _plus(d[2], -_B * _B, d[0])))
    store(mixed, at + step, _plus(even_a, _A, odd_a))
    store(mixed, at + 2 * step, _plus(even_a, -_A, odd_a))
    store(mixed, at + 3 * step, _plus(even_b, _B, odd_b))
    store(mixed, at + 4 * step, _plus(even_b, -_B, odd_b))
    store(mixed, at + 5 * step, _plus(_plus(d[5], -_B * _B, d[3]), -_A * _A, odd_a))


@helper
def _mix_products(m: tuple[Any, ...], sums: Array, at: int, step: int) -> None:
    """Store four outputs. Output n is the sum of the products, each times its point to the n."""
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    zero = splat(np.float32(0), LANES)
    store(sums, at, m[0] + even_a + even_b)
    store(sums, at + step, _plus(_plus(zero, _A, odd_a), _B, odd_b))
    store(sums, at + 2 * step, _plus(_plus(zero, _A**2, even_a), _B**2, even_b))
    store(sums, at + 3 * step, _plus(_plus(m[5], _A**3, odd_a), _B**3, odd_b))


@helper
def _six(array: Array, at: int, step: int) -> tuple[Any, ...]:
    return (
        load(array, at, LANES),
        load(array, at + step, LANES),
        load(array, at + 2 * step, LANES),
        load(array, at + 3 * step, LANES),
        load(array, at + 4 * step, LANES),
        load(array, at + 5 * step, LANES),
    )


@helper
def _gather_tile(x: Array, reads: Array, lines: Array, mixed: Array, slot: int) -> None:
    """Put a tile's 36 mixed inputs into row `slot` of each plane: along x, and then along y."""
    channels = x.shape[1]
    plane = _PLANE * channels
    for first in range(0, 36, 6):
        r0, r1, r2 = reads[first], reads[first + 1], reads[first + 2]
        r3, r4, r5 = reads[first + 3], reads[first + 4], reads[first + 5]
        for channel in range(0, channels, LANES):
            line = (
                load(x, r0 * channels + channel, LANES),
                load(x, r1 * channels + channel, LANES),
                load(x, r2 * channels + channel, LANES),
                load(x, r3 * channels + channel, LANES),
                load(x, r4 * channels + channel, LANES),
                load(x, r5 * channels + channel, LANES),
            )
            _mix_inputs(line, lines, channel * 36 + first * LANES, _NEXT)
    for column in range(6):
        for channel in range(0, channels, LANES):
            along_y = _six(lines, channel * 36 + column * LANES, 6 * LANES)
            _mix_inputs(along_y, mixed, column * plane + slot * channels + channel, 6 * plane)


@helper
def _sum_tile(products: Array, slot: int, lines: Array, sums: Array) -> None:
    """Make a tile's 16 rows of sums from row `slot` of each plane."""
    width = sums.shape[1]
    plane = _PLANE * width
    for line in range(6):
        for channel in range(0, width, LANES):
            along_x = _six(products, 6 * line * plane + slot * width + channel, plane)
            _mix_products(along_x, lines, channel * 24 + 4 * line * LANES, _NEXT)
    for column in range(4):
        for channel in range(0, width, LANES):
            along_y = _six(lines, channel * 24 + column * LANES, 4 * LANES)
            _mix_products(along_y, sums, column * width + channel, 4 * width)


@kernel
def convolve(
    x: Array,
    reads: Array,
    writes: Array,
    panels: Array,
    bias: Array,
    floor: float,
    y: Array,
    is_wild: Array,
    start: int,
    stop: int,
) -> None:
    """Compute the tiles [start, stop). The channels of `x` must be a multiple of LANES."""
    channels, width = x.shape[1], panels.shape[1] * panels.shape[3]
    mixed = np.empty((36, _PLANE * channels), np.float32)
    products = np.empty((36, _PLANE, width), np.float32)
    lines = np.empty((36, max(channels, width)), np.float32)
    sums = np.empty((16, width), np.float32)
    in_order = np.empty((BLOCK, 1), np.int32)  # like other reads, so `multiply` compiles once
    for slot in range(BLOCK):
        in_order[slot, 0] = slot
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for slot in range(count):
            _gather_tile(x, reads[first + slot], lines, mixed, slot)
        for plane in range(36):
            multiply(
                mixed[plane], channels, in_order, _FIRST, count, panels[plane], products[plane]
            )
        for slot in range(count):
            _sum_tile(products, slot, lines, sums)
            for cell in range(16):
                row = writes[first + slot, cell]
                if row:
                    finish(sums, cell, bias, floor, y, np.int64(row), is_wild)
