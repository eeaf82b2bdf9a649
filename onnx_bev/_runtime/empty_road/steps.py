"""The steps of a program, each of which makes the rows of one map from those of others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.simd import LANES
from onnx_bev._opdef import Array
from onnx_bev._runtime.empty_road import layouts, products, winograd
from onnx_bev._runtime.empty_road.layouts import Declined, Geometry, Pair, Placement, Window

Compute = Callable[[Context, Placement, Sequence[Array]], Array]

# Costs are counted in multiply-adds of onnxruntime's Conv.
_COSTS_PER_NANOSECOND = 40
_PRODUCT_COST = 1.15
_TILED_PRODUCT_COST = 0.65
"""Winograd needs 4/9 of the products, but mixes its rows, and some tiles are half unused."""
_ELEMENT_COST = 20
"""For reading or writing one element of a map."""
_LEAST_TILED_CHANNELS = 16
"""With fewer, mixing the rows costs more than it saves."""


@dataclass(frozen=True, eq=False)
class Step:
    """One map of a program. The canvas is a step without sources."""

    sources: tuple[Step, ...]
    channels: int
    geometry: Geometry
    compute: Compute
    cost: float = 0
    """Of one row here."""
    dense_cost: float = 0
    """Of one cell in onnxruntime."""


def require_tame(rows: Array) -> None:
    """What layers make of NaN, infinity and overflow depends on how onnxruntime fuses them."""
    if not max(rows.max(initial=0), -rows.min(initial=0)) < products.TAME:
        raise _wild()


def _wild() -> Declined:
    return Declined("a value is huge, infinite or NaN")


def _new_rows(count: int, channels: int) -> Array:
    rows = np.empty((count, channels), np.float32)
    rows[0] = 0
    return rows


def _same_rows(ctx: Context, placement: Placement, inputs: Sequence[Array]) -> Array:
    return inputs[0].reshape(placement.layout.count, -1)


def canvas(channels: int) -> Step:
    return Step((), channels, layouts.Join(), _same_rows)


def moved(source: Step, geometry: layouts.Border | layouts.Repeat) -> Step:
    """The same rows in other cells."""
    return Step((source,), source.channels, geometry, _same_rows)


def cellwise(sources: Sequence[Step], channels: int, function: Callable[..., Array]) -> Step:
    """`function` of the sources' rows, which it is given side by side."""

    def compute(ctx: Context, placement: Placement, inputs: Sequence[Array]) -> Array:
        reads = placement.reads
        assert reads is not None
        y = _new_rows(placement.layout.count, channels)

        def fill(start: int, stop: int) -> None:
            picked = [rows.take(reads[start:stop, at], axis=0) for at, rows in enumerate(inputs)]
            with np.errstate(all="ignore"):
                y[1 + start : 1 + stop] = function(*picked)
            require_tame(y[1 + start : 1 + stop])

        _in_cached_parts(ctx, len(reads), channels, fill)
        return y

    cost = _ELEMENT_COST * channels * (1 + len(sources))
    return Step(tuple(sources), channels, layouts.Join(), compute, cost, _ELEMENT_COST * channels)


def _in_cached_parts(
    ctx: Context, count: int, channels: int, fill: Callable[[int, int], None]
) -> None:
    """Cover range(count) in parts so small that NumPy's temporary arrays stay in the cache."""
    size = math.ceil(2**16 / channels)

    def fill_part(part: int) -> None:
        fill(part * size, min((part + 1) * size, count))

    ctx.each(math.ceil(count / size), fill_part)


def _by_kernel(
    source: Step,
    geometry: Geometry,
    kernel: Any,
    packed: Sequence[Array],
    bias: Array,
    floor: float,
    costs: tuple[float, float],
) -> Step:
    """A step that calls a kernel of `products` or `winograd`."""
    bias = np.array(bias, np.float32)

    def compute(ctx: Context, placement: Placement, inputs: Sequence[Array]) -> Array:
        tables = [table for table in (placement.reads, placement.writes) if table is not None]
        y, is_wild = _new_rows(placement.layout.count, len(bias)), np.zeros(1, bool)
        nanoseconds = len(y) * costs[0] / _COSTS_PER_NANOSECOND
        args = (inputs[0], *tables, *packed, bias, np.float32(floor), y, is_wild)
        ctx.split(len(tables[0]), nanoseconds, kernel, *args, per_thread=4)
        if is_wild[0]:
            raise _wild()
        return y

    return Step((source,), len(bias), geometry, compute, *costs)


def convolution(source: Step, window: Window, weights: Array, bias: Array, floor: float) -> Step:
    """`max(Conv(source) + bias, floor)`, for weights `[taps, Cin, Cout]`."""
    taps, inputs, outputs = weights.shape
    if taps > 1 and 2 * outputs <= products.NARROW:
        return _narrow_convolution(source, window, weights, bias, floor)
    is_plain = window == Window((3, 3), pads=window.pads)
    if is_plain and inputs % LANES == 0 and min(inputs, outputs) >= _LEAST_TILED_CHANNELS:
        tiles = layouts.Tiles(window.pads)
        costs = _costs(weights, _TILED_PRODUCT_COST)
        packed = [winograd.pack(weights)]
        return _by_kernel(source, tiles, winograd.convolve, packed, bias, floor, costs)
    costs = _costs(weights, _PRODUCT_COST)
    packed = [products.in_panels(weights.reshape(-1, outputs))]
    return _by_kernel(source, window, products.convolve, packed, bias, floor, costs)


def _costs(weights: Array, product_cost: float) -> tuple[float, float]:
    _, inputs, outputs = weights.shape
    traffic = _ELEMENT_COST * (inputs + outputs) / 2
    return product_cost * weights.size + traffic, weights.size + traffic


def _narrow_convolution(
    source: Step, window: Window, weights: Array, bias: Array, floor: float
) -> Step:
    """A head with two outputs would leave most of a panel empty. All its taps together fill it."""
    taps, _, outputs = weights.shape
    by_tap = _side_by_side(source, weights, np.zeros(outputs), -np.inf)
    cost = _ELEMENT_COST * taps * outputs
    return _by_kernel(by_tap, window, products.add_taps, [], bias, floor, (cost, 0))


def _side_by_side(source: Step, weights: Array, bias: Array, floor: float) -> Step:
    """Each cell's results for all taps, in one long row."""
    taps, inputs, _ = weights.shape
    wide = weights.transpose(1, 0, 2).reshape(1, inputs, -1)
    return convolution(source, Window(), wide, np.tile(bias, taps), floor)


def upsampling(source: Step, block: Pair, weights: Array, bias: Array, floor: float) -> Step:
    """Like `convolution`, for a ConvTranspose whose strides are its size, `block`."""
    by_tap = _side_by_side(source, weights, bias, floor)
    return Step((by_tap,), len(bias), layouts.Unfold(block), _same_rows)


def convolution_by_parts(
    source: Step, window: Window, weights: Array, bias: Array, floor: float
) -> Step:
    """Like `convolution`, for a Concat: the sum of a convolution of each of its parts.

    The Concat need not be made, and a part from a fine scale has fewer rows than the whole.
    """
    ends = np.cumsum([part.channels for part in source.sources])
    terms = [
        convolution(part, window, part_weights, np.zeros_like(bias), -np.inf)
        for part, part_weights in zip(source.sources, np.split(weights, ends[:-1], 1), strict=True)
    ]

    def total(first: Array, *others: Array) -> Array:
        for term in (*others, bias):
            first += term  # `cellwise` gives copies
        return first if floor == -np.inf else np.maximum(first, floor)

    return cellwise(terms, len(bias), total)
