"""A convolution of gathered rows that skips the inputs that are zero, as half are after a ReLU.

A dense kernel loads each weight once for six rows. But rows differ in where their zeros are, so
this one takes a single row, and loads a weight for each product. That is nearly as fast while those
weights are in the first cache. So it goes through them in pieces of 64 by 64 channels, or 16 kB.

Each element is summed over the taps and then the channels in order, so skipping changes no bit.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import LANES, load, lowest_bit, multiply_add, prefetch, splat, store
from onnx_bev._opdef import Array

TAME = np.float32(2.0**100)
"""Below this size a number is far from overflow, in whatever order its sum is made."""
_PIECE = 64
"""So many sums fill eight registers of AVX2, which hides the latency of a multiply-add."""
_PANEL = 16
"""The width of the dense kernels' panels of weights, which this one shares. It is a cache line."""
_BLOCK = 384
"""So many rows meet a piece while it is in the cache."""
_HIGHEST_SHARE = 0.7
"""If more of the inputs are not zero, the dense kernel is faster."""
_AHEAD = 2
"""How many rows ahead the inputs are prefetched."""


def suits(panels: Array, inputs: int, outputs: int) -> bool:
    """Whether `convolve` may take a layer with these panels and channels.

    With AVX-512, a piece's sums are too few registers to gain anything. And an infinite weight must
    turn a zero into NaN.
    """
    fills_pieces = panels.size > 0 and inputs % _PIECE == 0 and outputs % _PIECE == 0
    return LANES == 8 and fills_pieces and bool(np.isfinite(panels).all())


def masks_if_sparse(x: Array) -> Array | None:
    """`[N, pieces]`, with a bit for each input that is not zero. None if too few are zero."""
    is_nonzero = x != 0
    if np.count_nonzero(is_nonzero) >= _HIGHEST_SHARE * x.size:
        return None
    return np.packbits(is_nonzero, bitorder="little").view("<i8").reshape(len(x), -1)


@helper
def _list_pairs(reads: Array, first: int, count: int, tap: int, pairs: Array) -> int:
    """List (row of the block, input row) for each row that has an input at this tap."""
    length = 0
    for row in range(count):
        source = reads[np.uint64(first + row), np.uint64(tap)]
        # Whether there is one is unpredictable. So write it, and advance if there is.
        pairs[np.uint64(length), 0] = row
        pairs[np.uint64(length), 1] = source
        length += source >= 0
    return length


@helper
def _add_row(x: Array, at: int, mask: int, panels: Array, start: int, sums: Array, to: int) -> None:
    """Add the products of the inputs in `mask`. The three offsets are into the flat arrays."""
    step = panels.shape[1] * _PANEL
    # The sums are named so that they stay in registers.
    s0, s1 = load(sums, to, _PANEL), load(sums, to + _PANEL, _PANEL)
    s2, s3 = load(sums, to + 2 * _PANEL, _PANEL), load(sums, to + 3 * _PANEL, _PANEL)
    while mask:
        channel = lowest_bit(mask)
        mask &= mask - 1
        value, line = splat(x[np.uint64(at + channel)], _PANEL), start + channel * _PANEL
        s0 = multiply_add(value, load(panels, line, _PANEL), s0)
        s1 = multiply_add(value, load(panels, line + step, _PANEL), s1)
        s2 = multiply_add(value, load(panels, line + 2 * step, _PANEL), s2)
        s3 = multiply_add(value, load(panels, line + 3 * step, _PANEL), s3)
    store(sums, to, s0)
    store(sums, to + _PANEL, s1)
    store(sums, to + 2 * _PANEL, s2)
    store(sums, to + 3 * _PANEL, s3)


@helper
def _finish(sums: Array, count: int, floor: float, y: Array, first: int, column: int) -> bool:
    """Store a block's sums. Returns whether all are tame."""
    are_tame = True
    for row in range(count):
        for place in range(_PIECE):
            value = sums[row, place]
            are_tame &= abs(value) < TAME
            y[np.uint64(first + row), np.uint64(column + place)] = floor if value < floor else value
    return are_tame


@kernel
def convolve(
    x: Array,
    masks: Array,
    reads: Array,
    panels: Array,
    bias: Array,
    floor: float,
    y: Array,
    is_wild: Array,
    start: int,
    stop: int,
) -> None:
    """Compute the rows [start, stop) of `y`, and set `is_wild[0]` if a sum is not tame.

    Args:
        x: The input rows `[N, Cin]`.
        masks: From `masks_if_sparse`.
        reads: `[M, taps]`, the input row under each tap, or -1.
        panels: The weights as `[Cout / 16, taps * Cin, 16]`.
        bias: `[Cout]`.
        floor: 0 for a ReLU, or else -inf.
        y: `[M, Cout]`.
    """
    flat, inputs = x.reshape(-1), x.shape[1]
    sums = np.empty((_BLOCK, _PIECE), np.float32)
    pairs = np.zeros((_BLOCK + _AHEAD, 2), np.int64)
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        for column in range(0, y.shape[1], _PIECE):
            for row in range(count):
                store(sums, row * _PIECE, load(bias, column, _PIECE))
            for tap in range(reads.shape[1]):
                length = _list_pairs(reads, first, count, tap, pairs)
                for channel in range(0, inputs, _PIECE):
                    weights = column * panels.shape[1] + (tap * inputs + channel) * _PANEL
                    for pair in range(length):
                        later = pairs[pair + _AHEAD, 1] * inputs + channel
                        for line in range(0, _PIECE, _PANEL):
                            prefetch(flat, later + line)
                        row, source = pairs[pair, 0], pairs[pair, 1]
                        mask = masks[np.uint64(source), np.uint64(channel // _PIECE)]
                        at = source * inputs + channel
                        _add_row(flat, at, mask, panels, weights, sums, row * _PIECE)
            if not _finish(sums, count, floor, y, first, column):
                is_wild[0] = True
