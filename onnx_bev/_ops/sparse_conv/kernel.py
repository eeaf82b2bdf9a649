"""Sparse convolution, as small matrix products over the pairs that exist.

Output rows are taken in blocks, whose sums stay in the cache. For each tap, the rows that have a
neighbour are listed, and multiplied six at a time with a panel of the weights. Every element is
summed over the taps and then the channels in order, so no blocking or thread changes a bit of it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute import nonzeros
from onnx_bev._compute.buffers import Buffer
from onnx_bev._compute.context import Context, Prepared
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import LANES, load, multiply_add, prefetch, splat, store
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import Shape

_GROUP = 6
_WIDEST_PANEL = 64 if LANES == 16 else 16
"""Six rows of this many sums take 24 of AVX-512's 32 registers, or 12 of AVX2's 16."""
_BLOCK = 384


class _Packed(NamedTuple):
    panels: Array
    """The weights as `[panels, K * Cin, width]`, with zeros past the last output channel."""
    channels: int
    may_skip_zeros: bool


def _pack(weight: Array) -> _Packed:
    channels, taps, inputs = len(weight), math.prod(weight.shape[1:-1]), weight.shape[-1]
    registers = max(math.ceil(channels / LANES), 1)
    count = math.ceil(registers * LANES / _WIDEST_PANEL)
    width = math.ceil(registers / count) * LANES
    padded = np.zeros((count * width, taps * inputs), np.float32)
    padded[:channels] = weight.reshape(channels, taps * inputs)
    panels = Buffer().view((count, taps * inputs, width), np.float32)  # starts at a cache line
    panels[...] = padded.reshape(count, width, taps * inputs).transpose(0, 2, 1)
    return _Packed(panels, channels, nonzeros.suits(panels, inputs, channels))


def prepare(
    constants: Mapping[str, Array], declared: Mapping[str, Shape | None]
) -> Prepared | None:
    if "weight" not in constants:
        return None
    return Prepared(_pack(constants["weight"]), replaces=("weight",))


@helper
def _list_pairs(table: Array, first: int, count: int, pairs: Array, counts: Array) -> None:
    """List (row of the block, input row) for each tap, and count them in whole groups.

    A tap's last group is filled up with pairs that add to a spare row past the block.
    """
    for tap in range(len(counts)):
        counts[tap] = 0
    for row in range(count):
        for tap in range(len(counts)):
            source, found = table[np.uint64(first + row), np.uint64(tap)], counts[tap]
            # Whether a neighbour exists is unpredictable. So write it, and advance if it does.
            pairs[tap, found, 0] = row
            pairs[tap, found, 1] = source
            counts[tap] = found + np.uint32(source >= 0)
    for tap in range(len(counts)):
        while counts[tap] % _GROUP:
            pairs[tap, counts[tap], 0] = _BLOCK
            pairs[tap, counts[tap], 1] = pairs[tap, 0, 1]
            counts[tap] += 1


@functools.cache
def _convolve(width: int) -> Any:
    @kernel
    def convolve(
        features: Array, table: Array, panels: Array, bias: Array, y: Array, start: int, stop: int
    ) -> None:
        """Compute the rows [start, stop) of `y`. `bias` is padded like the panels."""
        taps, panel_count, inputs = table.shape[1], len(panels), features.shape[1]
        row_size, channels = len(bias), y.shape[1]
        flat_features = features.reshape(-1)
        sums = np.zeros((_BLOCK + 1) * row_size, np.float32)
        room = min(_BLOCK, stop - start) + 4 * _GROUP  # for the filling and the prefetches
        all_pairs = np.zeros((taps, room, 2), np.int32)
        pairs, counts = all_pairs.reshape(-1, 2), np.zeros(taps, np.uint32)

        # numba inlines these, which could not be helpers since they need the constant `width`.
        def offsets(pair: int, column: int) -> tuple[int, int]:
            """Where a pair's sums and its features start."""
            at = np.uint64(pair)
            return pairs[at, 0] * row_size + column, pairs[at, 1] * inputs

        def add_term(total: Any, at: int, weights: Any) -> Any:
            return multiply_add(splat(flat_features[np.uint64(at)], width), weights, total)

        def add_group(first: int, panel_start: int, column: int) -> None:
            """Six pairs times one panel. The six sums are named so that they stay in registers."""
            o0, i0 = offsets(first, column)
            o1, i1 = offsets(first + 1, column)
            o2, i2 = offsets(first + 2, column)
            o3, i3 = offsets(first + 3, column)
            o4, i4 = offsets(first + 4, column)
            o5, i5 = offsets(first + 5, column)
            s0, s1, s2 = load(sums, o0, width), load(sums, o1, width), load(sums, o2, width)
            s3, s4, s5 = load(sums, o3, width), load(sums, o4, width), load(sums, o5, width)
            for channel in range(inputs):
                weights = load(panels, panel_start + channel * width, width)
                s0 = add_term(s0, i0 + channel, weights)
                s1 = add_term(s1, i1 + channel, weights)
                s2 = add_term(s2, i2 + channel, weights)
                s3 = add_term(s3, i3 + channel, weights)
                s4 = add_term(s4, i4 + channel, weights)
                s5 = add_term(s5, i5 + channel, weights)
            store(sums, o0, s0)
            store(sums, o1, s1)
            store(sums, o2, s2)
            store(sums, o3, s3)
            store(sums, o4, s4)
            store(sums, o5, s5)

        for first_row in range(start, stop, _BLOCK):
            count = min(_BLOCK, stop - first_row)
            for row in range(count):
                for column in range(0, row_size, width):
                    store(sums, row * row_size + column, load(bias, column, width))
            _list_pairs(table, first_row, count, all_pairs, counts)
            for tap in range(taps):
                for panel in range(panel_count):
                    panel_start = (panel * taps + tap) * inputs * width
                    for first in range(tap * room, tap * room + counts[tap], _GROUP):
                        for later in range(first + 2 * _GROUP, first + 3 * _GROUP):
                            prefetch(flat_features, pairs[np.uint64(later), 1] * inputs)
                        add_group(first, panel_start, panel * width)
            for row in range(count):
                for column in range(channels):
                    y[np.uint64(first_row + row), column] = sums[np.uint64(row * row_size + column)]

    return convolve


def run(
    ctx: Context, features: Array, neighbors: Array, weight: Array, bias: Array | None
) -> tuple[Array]:
    panels, channels, may_skip_zeros = ctx.prepared or _pack(weight)
    panel_count, _, width = panels.shape
    padded_bias = np.zeros(panel_count * width, np.float32)
    if bias is not None:
        padded_bias[:channels] = bias
    y = ctx.buffer("y", (len(neighbors), channels))
    nanoseconds = neighbors.size * (1 + features.shape[1] * channels / 100)
    masks = nonzeros.masks_if_sparse(features) if may_skip_zeros else None
    if masks is None:
        call: tuple[Any, ...] = (_convolve(width), features, neighbors, panels, padded_bias, y)
    else:
        no_floor, is_wild = np.float32(-np.inf), np.zeros(1, bool)
        layer = (neighbors, panels, padded_bias, no_floor)
        call = (nonzeros.convolve, features, masks, *layer, y, is_wild)
    ctx.split(len(y), nanoseconds, *call, per_thread=8)
    return (y,)
