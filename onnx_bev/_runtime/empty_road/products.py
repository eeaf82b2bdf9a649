"""Kernels that multiply gathered rows with weights.

Each takes `bias`, `floor` (0 for a ReLU, or else -inf), the output rows `y`, and `is_wild`, whose
one element it sets if a sum is not tame. A row is summed in a fixed order, by one thread.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_bev._compute.buffers import Buffer
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.nonzeros import TAME
from onnx_bev._compute.simd import LANES, load, multiply_add, prefetch, splat, store
from onnx_bev._opdef import Array

GROUP = 6
NARROW = 2 * LANES
"""A panel's width. Six rows of this many sums take 12 registers, of which AVX2 has 16."""
WIDE = 64 if LANES == 16 else NARROW
"""AVX-512 has 32 registers, and is a sixth faster with this width, for layers that fill it."""
BLOCK = LANES * GROUP
"""So many rows meet a panel of weights while it is in the cache. Wider vectors finish a row sooner,
so they need more rows to hide the fetching of the next panel."""
_CACHE_LINE = 16
"""In floats."""


def aligned(shape: tuple[int, ...]) -> Array:
    """Zeros that start at a cache line."""
    return Buffer().view(shape, np.float32)


def in_panels(weights: Array) -> Array:
    """Matrices `[..., depth, columns]` as `[..., panels, depth, width]`, padded with zeros."""
    *outer, depth, columns = weights.shape
    width = NARROW if columns % WIDE else WIDE
    count = math.ceil(columns / width)
    panels = aligned((*outer, count, depth, width))
    for panel in range(count):
        part = weights[..., panel * width : (panel + 1) * width]
        panels[..., panel, :, : part.shape[-1]] = part
    return panels


@helper
def _add_term(total: Any, x: Array, at: int, weights: Any, width: int) -> Any:
    return multiply_add(splat(x[np.uint64(at)], width), weights, total)


@helper
def _multiply(
    x: Array,
    channels: int,
    reads: Array,
    first: int,
    count: int,
    panels: Array,
    sums: Array,
    width: int,
) -> None:
    taps, row_size, last = reads.shape[1], sums.shape[1], first + count - 1
    panel_size = taps * channels * width
    for panel in range(len(panels)):
        for row in range(first, first + count, GROUP):
            # A channel's weights may fill several cache lines. The groups take turns to prefetch
            # them from the next panel.
            ahead = panel_size + (row - first) // GROUP * _CACHE_LINE % width
            # The six sums are named so that they stay in registers.
            s0 = s1 = s2 = s3 = s4 = s5 = splat(np.float32(0), width)
            for tap in range(taps):
                i0 = reads[np.uint64(row), tap] * channels
                i1 = reads[np.uint64(min(row + 1, last)), tap] * channels
                i2 = reads[np.uint64(min(row + 2, last)), tap] * channels
                i3 = reads[np.uint64(min(row + 3, last)), tap] * channels
                i4 = reads[np.uint64(min(row + 4, last)), tap] * channels
                i5 = reads[np.uint64(min(row + 5, last)), tap] * channels
                tap_start = (panel * taps + tap) * channels * width
                for channel in range(channels):
                    weights = load(panels, tap_start + channel * width, width)
                    prefetch(panels, tap_start + channel * width + ahead)
                    s0 = _add_term(s0, x, i0 + channel, weights, width)
                    s1 = _add_term(s1, x, i1 + channel, weights, width)
                    s2 = _add_term(s2, x, i2 + channel, weights, width)
                    s3 = _add_term(s3, x, i3 + channel, weights, width)
                    s4 = _add_term(s4, x, i4 + channel, weights, width)
                    s5 = _add_term(s5, x, i5 + channel, weights, width)
            at = (row - first) * row_size + panel * width
            store(sums, at, s0)
            store(sums, at + row_size, s1)
            store(sums, at + 2 * row_size, s2)
            store(sums, at + 3 * row_size, s3)
            store(sums, at + 4 * row_size, s4)
            store(sums, at + 5 * row_size, s5)


@helper
def multiply(
    x: Array, channels: int, reads: Array, first: int, count: int, panels: Array, sums: Array
) -> None:
    """Fill `count` rows of `sums`, rounded up to whole groups, from `reads[first:]`.

    Each is the rows of the flat `x` that it reads, laid end to end, times the panels.
    """
    if panels.shape[2] == WIDE:  # a vector's width must be known when it is compiled
        _multiply(x, channels, reads, first, count, panels, sums, WIDE)
    else:
        _multiply(x, channels, reads, first, count, panels, sums, NARROW)


@helper
def finish(
    sums: Array, source: int, bias: Array, floor: float, y: Array, row: int, is_wild: Array
) -> None:
    """Make `y[row]` from `sums[source]`."""
    are_tame = True
    for column in range(len(bias)):
        value = sums[np.uint64(source), column] + bias[column]
        are_tame &= abs(value) < TAME
        y[np.uint64(row), column] = floor if value < floor else value
    if not are_tame:
        is_wild[0] = True


@kernel
def convolve(
    x: Array,
    reads: Array,
    panels: Array,
    bias: Array,
    floor: float,
    y: Array,
    is_wild: Array,
    start: int,
    stop: int,
) -> None:
    """Compute `y[1 + i]` from `reads[i]`, for i in [start, stop)."""
    flat, sums = x.reshape(-1), np.empty((BLOCK, len(panels) * panels.shape[2]), np.float32)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        multiply(flat, x.shape[1], reads, first, count, panels, sums)
        for row in range(count):
            finish(sums, row, bias, floor, y, 1 + first + row, is_wild)


@kernel
def add_taps(
    x: Array,
    reads: Array,
    bias: Array,
    floor: float,
    y: Array,
    is_wild: Array,
    start: int,
    stop: int,
) -> None:
    """Like `convolve`, where a row of `x` holds its products with each tap's weights already."""
    channels = len(bias)
    sums = np.empty((1, channels), np.float32)
    for row in range(start, stop):
        for column in range(channels):
            total = np.float32(0)
            for tap in range(reads.shape[1]):
                total += x[np.uint64(reads[row, tap]), np.uint64(tap * channels + column)]
            sums[0, column] = total
        finish(sums, 0, bias, floor, y, 1 + row, is_wild)
