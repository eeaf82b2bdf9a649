"""The steps of a program, each of which makes the rows of one map from those of others."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_bev._compute import nonzeros
from onnx_bev._compute.context import Context
from onnx_bev._compute.simd import LANES
from onnx_bev._opdef import Array
from onnx_bev._passes.empty_road import layouts
from onnx_bev._passes.empty_road.layouts import Declined, Geometry, Placement
from onnx_bev._passes.empty_road.maps import NO_FLOOR, Cellwise, Convolved, Map, side_by_side
from onnx_bev._runtime.empty_road import products, winograd

Compute = Callable[[Context, Placement, Sequence[Array]], Array]

# Costs are counted in multiply-adds of onnxruntime's Conv.
_COSTS_PER_NANOSECOND = 40
_PRODUCT_COST = 1.15
_TILED_PRODUCT_COST = 0.45
"""Winograd needs a quarter of the products, but mixes its rows, and tiles are partly unused."""
_ELEMENT_COST = 20
"""For reading or writing one element of a map."""
_LEAST_TILED_CHANNELS = 16
"""With fewer, mixing the rows costs more than it saves."""
_CELLWISE: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Clip": np.clip,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Elu": lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(x), x),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "Mul": np.multiply,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sub": np.subtract,
    "Sum": lambda *terms: functools.reduce(np.add, terms),
    "Tanh": np.tanh,
}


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
    is_on_demand: bool = False
    """Its rows are computed only when a Gather asks for them. By then the dense layers can no
    longer take over, so it does not decline."""


def require_tame(rows: Array) -> None:
    """What layers make of NaN, infinity and overflow depends on how onnxruntime fuses them."""
    if not max(rows.max(initial=0), -rows.min(initial=0)) < nonzeros.TAME:
        raise _wild()


def _wild() -> Declined:
    return Declined("a value is huge, infinite or NaN")


def _new_rows(count: int, channels: int) -> Array:
    rows = np.empty((count, channels), np.float32)
    rows[0] = 0
    return rows


def _same_rows(ctx: Context, placement: Placement, inputs: Sequence[Array]) -> Array:
    return inputs[0].reshape(placement.layout.count, -1)


def step_for(own: Map, sources: tuple[Step, ...], is_on_demand: bool) -> Step:
    """`sources` are the steps of the map's sources."""
    if isinstance(own, Convolved):
        return _convolution(own, sources[0], is_on_demand)
    if isinstance(own, Cellwise):
        return _cellwise(own, sources, is_on_demand)
    return Step(sources, own.channels, own.geometry, _same_rows)


def costs_of(own: Map) -> tuple[float, float]:
    """Of one row here, and of one cell in onnxruntime."""
    if isinstance(own, Convolved):
        _, inputs, outputs = own.weights.shape
        product_cost = _TILED_PRODUCT_COST if _is_tiled(own) else _PRODUCT_COST
        traffic = _ELEMENT_COST * (inputs + outputs) / 2
        return product_cost * own.weights.size + traffic, own.weights.size + traffic
    if isinstance(own, Cellwise):
        return _ELEMENT_COST * own.channels * (1 + len(own.sources)), _ELEMENT_COST * own.channels
    return 0, 0


def _cellwise(own: Cellwise, sources: tuple[Step, ...], is_on_demand: bool) -> Step:
    function = functools.partial(_CELLWISE[own.op_type], **own.attributes)
    channels, constants = own.channels, own.constants

    def compute(ctx: Context, placement: Placement, inputs: Sequence[Array]) -> Array:
        reads = placement.reads
        assert reads is not None
        y = _new_rows(placement.layout.count, channels)

        def fill(start: int, stop: int) -> None:
            picked = [rows.take(reads[start:stop, at], axis=0) for at, rows in enumerate(inputs)]
            with np.errstate(all="ignore"):
                y[1 + start : 1 + stop] = function(*picked, *constants)
            if not is_on_demand:
                require_tame(y[1 + start : 1 + stop])

        _in_cached_parts(ctx, len(reads), channels, fill)
        return y

    return Step(sources, channels, own.geometry, compute, *costs_of(own), is_on_demand)


def _in_cached_parts(
    ctx: Context, count: int, channels: int, fill: Callable[[int, int], None]
) -> None:
    """Cover range(count) in parts so small that NumPy's temporary arrays stay in the cache."""
    size = math.ceil(2**16 / channels)

    def fill_part(part: int) -> None:
        fill(part * size, min((part + 1) * size, count))

    ctx.each(math.ceil(count / size), fill_part)


@dataclass
class _ByKernel:
    """Calls a kernel of `products` or `winograd`, or that of `nonzeros` in its place."""

    kernel: Any
    packed: Sequence[Array]
    bias: Array
    floor: float
    cost: float
    may_decline: bool
    may_skip_zeros: bool

    def __call__(self, ctx: Context, placement: Placement, inputs: Sequence[Array]) -> Array:
        tables = [table for table in (placement.reads, placement.writes) if table is not None]
        y, is_wild = _new_rows(placement.layout.count, len(self.bias)), np.zeros(1, bool)
        nanoseconds = len(y) * self.cost / _COSTS_PER_NANOSECOND
        layer = (*tables, *self.packed, self.bias, np.float32(self.floor))
        masks = nonzeros.masks_if_sparse(inputs[0]) if self.may_skip_zeros else None
        if masks is None:
            call: tuple[Any, ...] = (self.kernel, inputs[0], *layer, y, is_wild)
        else:
            call = (nonzeros.convolve, inputs[0], masks, *layer, y[1:], is_wild)
        # Each part reads all the weights, so it should have a whole block of rows to use them on.
        per_thread = min(max(len(tables[0]) // (ctx.threads * products.BLOCK * 2), 1), 4)
        ctx.split(len(tables[0]), nanoseconds, *call, per_thread=per_thread)
        if is_wild[0] and self.may_decline:
            raise _wild()
        return y


def _is_narrow(own: Convolved) -> bool:
    """A head with two outputs would leave most of a panel empty. All its taps together fill it."""
    return own.geometry.taps > 1 and 2 * own.channels <= products.NARROW


def _is_tiled(own: Convolved) -> bool:
    _, inputs, outputs = own.weights.shape
    is_wide = min(inputs, outputs) >= _LEAST_TILED_CHANNELS and not _is_narrow(own)
    return own.geometry.is_plain_3x3 and inputs % LANES == 0 and is_wide


def _convolution(own: Convolved, source: Step, is_on_demand: bool) -> Step:
    geometry: Geometry = own.geometry
    costs, may_skip_zeros = costs_of(own), False
    if _is_narrow(own) and not is_on_demand:
        by_tap = side_by_side(own.sources[0], own.weights, np.zeros(own.channels), NO_FLOOR)
        source = _convolution(by_tap, source, is_on_demand)
        kernel, packed, costs = products.add_taps, [], (_ELEMENT_COST * by_tap.channels, 0)
    elif _is_tiled(own) and not is_on_demand:
        geometry = layouts.Tiles(own.geometry.pads)
        kernel, packed = winograd.convolve, [winograd.pack(own.weights)]
    else:
        panels = products.in_panels(own.weights.reshape(-1, own.channels))
        kernel, packed = products.convolve, [panels]
        # A step on demand reads few of its input's rows, and finding the zeros would read all.
        may_skip_zeros = not is_on_demand and nonzeros.suits(panels, *own.weights.shape[1:])
    bias = np.array(own.bias, np.float32)
    compute = _ByKernel(kernel, packed, bias, own.floor, costs[0], not is_on_demand, may_skip_zeros)
    return Step((source,), own.channels, geometry, compute, *costs, is_on_demand)
