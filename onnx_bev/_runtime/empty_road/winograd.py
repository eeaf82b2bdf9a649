"""A 3x3 convolution of 2x2 cells in 16 products rather than 36: Winograd's F(2x2, 3x3).

Along one axis, the inputs d0..d3 and the weights g0..g2 give two outputs from four products:

    m0 = (d0 - d2) g0                      y0 = m0 + m1 + m2
    m1 = (d1 + d2) (g0 + g1 + g2) / 2      y1 = m1 - m2 - m3
    m2 = (d2 - d1) (g0 - g1 + g2) / 2
    m3 = (d1 - d3) g2

A tile does that along both axes. y0 does not involve d3, nor y1 d0, so a cell's rounding error
comes from its own window alone. Larger tiles lose that, and some precision.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import LANES, load, store
from onnx_bev._opdef import Array
from onnx_bev._runtime.empty_road.products import BLOCK, finish, in_panels, multiply

_WEIGHT_MIX = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_PLANE = BLOCK + 1
"""The rows of scratch for each of the 16 products. The spare one staggers them in the cache."""


def pack(weights: Array) -> Array:
    """The panels of the 16 products, from weights `[9, Cin, Cout]`."""
    mixed = np.einsum("pt,tio->pio", np.kron(_WEIGHT_MIX, _WEIGHT_MIX), weights)
    return in_panels(mixed)


@helper
def _mix_inputs(d0: Any, d1: Any, d2: Any, d3: Any) -> tuple[Any, Any, Any, Any]:
    return d0 - d2, d1 + d2, d2 - d1, d1 - d3


@helper
def _mix_products(m0: Any, m1: Any, m2: Any, m3: Any) -> tuple[Any, Any]:
    return m0 + m1 + m2, m1 - m2 - m3


@helper
def _input_line(x: Array, reads: Array, first: int, channel: int) -> tuple[Any, Any, Any, Any]:
    """One line of a tile's inputs, mixed along x."""
    channels = x.shape[1]
    return _mix_inputs(
        load(x, reads[first] * channels + channel, LANES),
        load(x, reads[first + 1] * channels + channel, LANES),
        load(x, reads[first + 2] * channels + channel, LANES),
        load(x, reads[first + 3] * channels + channel, LANES),
    )


@helper
def _store_column(mixed: Array, at: int, step: int, values: tuple[Any, Any, Any, Any]) -> None:
    store(mixed, at, values[0])
    store(mixed, at + step, values[1])
    store(mixed, at + 2 * step, values[2])
    store(mixed, at + 3 * step, values[3])


@helper
def _gather_tile(x: Array, reads: Array, mixed: Array, slot: int) -> None:
    """Put a tile's 16 mixed inputs into row `slot` of each plane."""
    channels = x.shape[1]
    plane = _PLANE * channels
    for channel in range(0, channels, LANES):
        a, b = _input_line(x, reads, 0, channel), _input_line(x, reads, 4, channel)
        c, d = _input_line(x, reads, 8, channel), _input_line(x, reads, 12, channel)
        at = slot * channels + channel
        _store_column(mixed, at, 4 * plane, _mix_inputs(a[0], b[0], c[0], d[0]))
        _store_column(mixed, at + plane, 4 * plane, _mix_inputs(a[1], b[1], c[1], d[1]))
        _store_column(mixed, at + 2 * plane, 4 * plane, _mix_inputs(a[2], b[2], c[2], d[2]))
        _store_column(mixed, at + 3 * plane, 4 * plane, _mix_inputs(a[3], b[3], c[3], d[3]))


@helper
def _product_line(products: Array, at: int, plane: int) -> tuple[Any, Any]:
    """One line of a tile's products, mixed along x."""
    return _mix_products(
        load(products, at, LANES),
        load(products, at + plane, LANES),
        load(products, at + 2 * plane, LANES),
        load(products, at + 3 * plane, LANES),
    )


@helper
def _sum_tile(products: Array, slot: int, sums: Array) -> None:
    """Make a tile's 4 rows of sums from row `slot` of each plane."""
    columns = sums.shape[1]
    plane = _PLANE * columns
    for column in range(0, columns, LANES):
        at = slot * columns + column
        a = _product_line(products, at, plane)
        b = _product_line(products, at + 4 * plane, plane)
        c = _product_line(products, at + 8 * plane, plane)
        d = _product_line(products, at + 12 * plane, plane)
        top_left, bottom_left = _mix_products(a[0], b[0], c[0], d[0])
        top_right, bottom_right = _mix_products(a[1], b[1], c[1], d[1])
        store(sums, column, top_left)
        store(sums, columns + column, top_right)
        store(sums, 2 * columns + column, bottom_left)
        store(sums, 3 * columns + column, bottom_right)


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
    channels, columns = x.shape[1], panels.shape[1] * panels.shape[3]
    mixed = np.empty((16, _PLANE * channels), np.float32)
    products = np.empty((16, _PLANE, columns), np.float32)
    sums = np.empty((4, columns), np.float32)
    in_order = np.arange(BLOCK).reshape(BLOCK, 1)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        for slot in range(count):
            _gather_tile(x, reads[first + slot], mixed, slot)
        for plane in range(16):
            multiply(mixed[plane], channels, in_order, 0, count, panels[plane], products[plane])
        for slot in range(count):
            _sum_tile(products, slot, sums)
            for corner in range(4):
                row = writes[first + slot, corner]
                if row:
                    finish(sums, corner, bias, floor, y, row, is_wild)
