"""Skipping the empty road in standard operators, for `lower(skip_empty_road=True)`.

A map is held as rows and an index, as in `layouts`. Its first rows are those that it has on an
empty canvas: the open road, and the padded edges. They and their index are constants. Then comes a
row for each live cell, one that the points have reached. MaxPool grows the mask of those cells,
NonZero lists them, two Gathers make their windows, and Gemm gives their rows.

The masks are made first. They tell how many cells each layer would compute, and so whether the If
takes these nodes or the dense layers.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_bev._passes.empty_road.branching import branch
from onnx_bev._passes.empty_road.layouts import (
    Border,
    Declined,
    Geometry,
    Layout,
    Placement,
    Repeat,
    Unfold,
    Window,
)
from onnx_bev._passes.empty_road.lowered_entries import ScannedCanvas, lowered_entry, numbered
from onnx_bev._passes.empty_road.maps import NO_FLOOR, Cellwise, Convolved, Map, in_order
from onnx_bev._passes.empty_road.stacks import Stack, find_stacks
from onnx_bev._passes.graph.values import fixed_shape, shape_of
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._tracing import Term, Trace

# Costs are counted in multiply-adds of onnxruntime's Conv.
_PRODUCT_COST = 1.1
_ELEMENT_COST = 30
"""For gathering or copying one element."""
_HIGHEST_COST = 0.9
"""As a share of the dense layers'."""


@dataclass(frozen=True)
class _Rows:
    background: Term
    """It starts with the row of zeros, and depends on constants alone."""
    live: Term
    index: Term
    """int32 `[B, H, W]`, into the background's rows and then the live ones."""


def _background(maps: Sequence[Map], canvas_shape: Sequence[int]) -> dict[Map, Placement]:
    """Each map's placement on an empty canvas."""
    batch, _, height, width = canvas_shape
    placements = {maps[0]: Placement(Layout(np.zeros((batch, height, width), np.int32), 1))}
    for own in maps[1:]:
        placements[own] = own.geometry.place(tuple(placements[x].layout for x in own.sources))
    return placements


def _keeps_its_cells(own: Map) -> bool:
    """Whether each of its rows comes from one row of one source, in the same cell."""
    is_on_one_map = isinstance(own, Cellwise) and len(own.sources) == 1
    return is_on_one_map or own.geometry == Window()


def _padded(plane: Term, pads: Sequence[int]) -> Term:
    top, left, bottom, right = pads
    return plane.trace.Pad(plane, [0, top, left, 0, bottom, right]) if any(pads) else plane


def _moved(plane: Term, geometry: Geometry, shape: Sequence[int]) -> Term:
    """A mask or an index `[B, H, W]` after a Border or a Repeat, whose result has this shape."""
    if isinstance(geometry, Border):
        return _padded(plane, geometry.pads)
    assert isinstance(geometry, Repeat)
    for axis, times in enumerate(geometry.block, 1):
        plane = plane.take(np.arange(shape[axis]) // times, axis) if times > 1 else plane
    return plane


def _mask(own: Map, sources: Sequence[Term], shape: Sequence[int]) -> Term:
    """float32 `[B, H, W]`: 1 for each live cell."""
    (first, *others), geometry = sources, own.geometry
    g = first.trace
    if _keeps_its_cells(own):
        return first
    if isinstance(geometry, Window):
        window = {"strides": geometry.strides, "dilations": geometry.dilations}
        padded = _padded(first, geometry.pads).new_axis(1)
        return g.MaxPool(padded, kernel_shape=geometry.size, **window).without_axis(1)
    return g.Max(first, *others) if others else _moved(first, geometry, shape)


def _costs(own: Map) -> tuple[float, float]:
    """Of one live cell here, and of one cell in the dense layers."""
    if isinstance(own, Convolved):
        gathered = 0 if _keeps_its_cells(own) else own.weights.size / own.channels
        cost = _PRODUCT_COST * own.weights.size + _ELEMENT_COST * (gathered + own.channels)
        return cost, own.weights.size + _ELEMENT_COST * own.channels / 2
    copies = 1 + len(own.sources) if isinstance(own, Cellwise) else 0
    return _ELEMENT_COST * own.channels * copies, 0


class _Layers:
    """Traces the rows of one map after another."""

    def __init__(self, g: Trace, placements: dict[Map, Placement], masks: dict[Map, Term]) -> None:
        self._g, self._placements = g, placements
        self._masks = {own: g.term(mask.value) for own, mask in masks.items()}
        self.rows: dict[Map, _Rows] = {}
        self.all_rows = functools.cache(self._all_rows)

    def _all_rows(self, own: Map) -> Term:
        return self._g.Concat(self.rows[own].background, self.rows[own].live, axis=0)

    def add(self, own: Map) -> None:
        computes = isinstance(own, Convolved | Cellwise)
        self.rows[own] = self._computed(own) if computes else self._rearranged(own)

    def _rearranged(self, own: Map) -> _Rows:
        source, shape = self.rows[own.sources[0]], self._placements[own].layout.index.shape
        index = _moved(source.index, own.geometry, shape)
        if not isinstance(own.geometry, Unfold):
            return _Rows(source.background, source.live, index)
        # Each row is cut into a block's rows, and each cell of the block gets one of them.
        height, width = own.geometry.block
        y, x = (np.arange(size, dtype=np.int32) for size in shape[1:])
        index = index * np.int32(height * width) + (y % height * width)[:, None] + x % width
        background, live = (
            part.reshape(-1, own.channels) for part in (source.background, source.live)
        )
        return _Rows(background, live, index)

    def _computed(self, own: Map) -> _Rows:
        g, placement, sources = self._g, self._placements[own], [self.rows[x] for x in own.sources]
        compute = _function_of(g, own)
        reads = np.split(placement.reads, len(sources), axis=1)  # type: ignore[arg-type]
        background = compute(
            [x.background.take(rows) for x, rows in zip(sources, reads, strict=True)]
        )
        background = g.Pad(background, [1, 0, 0, 0])
        if _keeps_its_cells(own):
            more_rows = placement.layout.count - self._placements[own.sources[0]].layout.count
            index = sources[0].index + np.int32(more_rows) if more_rows else sources[0].index
            return _Rows(background, compute([sources[0].live]), index)
        cells = g.NonZero(self._masks[own])
        live = compute([self._windows(x, own.geometry, cells) for x in own.sources])
        return _Rows(background, live, numbered(self._masks[own], placement.layout))

    def _windows(self, source: Map, geometry: Geometry, cells: Term) -> Term:
        """`[n, taps, C]`: a source's rows under the window of each of the `cells`, `[3, n]`."""
        window = geometry if isinstance(geometry, Window) else Window()
        top, left, bottom, right = window.pads
        _, height, width = self._placements[source].layout.index.shape
        height, width = top + height + bottom, left + width + right
        steps = np.array([[height * width], [width * window.strides[0]], [window.strides[1]]])
        corners = self._g.ReduceSum(cells * steps, [0], keepdims=0)
        y, x = np.indices(window.size).reshape(2, -1)
        taps = y * window.dilations[0] * width + x * window.dilations[1]
        index = _padded(self.rows[source].index, window.pads).reshape(-1)
        return self.all_rows(source).take(index.take(corners.new_axis(1) + taps))


def _function_of(g: Trace, own: Map) -> Any:
    """From each source's windows to the map's rows. Both its calls share the weights."""
    if isinstance(own, Cellwise):
        widths = [source.channels for source in own.sources]
        constants = [g.term(constant) for constant in own.constants]

        def cellwise(windows: Sequence[Term]) -> Term:
            rows = [part.reshape(-1, width) for part, width in zip(windows, widths, strict=True)]
            return g.op(own.op_type, *rows, *constants, **own.attributes)

        return cellwise
    assert isinstance(own, Convolved)
    matrix = own.weights.reshape(-1, own.channels)
    weights, bias = g.term(matrix), g.term(own.bias.astype(np.float32))

    def convolve(windows: Sequence[Term]) -> Term:
        sums = g.Gemm(windows[0].reshape(-1, len(matrix)), weights, bias)
        return sums if own.floor == NO_FLOOR else g.Relu(sums)

    return convolve


def _pays(masks: dict[Map, Term], placements: dict[Map, Placement]) -> Term:
    costs = [(own, *_costs(own)) for own in masks]
    dense_cost = sum(dense * placements[own].layout.index.size for own, _, dense in costs)
    g = next(iter(masks.values())).trace
    terms = (g.ReduceSum(masks[own], keepdims=0) * float(cost) for own, cost, _ in costs if cost)
    return functools.reduce(operator.add, terms) < float(_HIGHEST_COST * dense_cost)


def _rewrite(model: ir.Model, stack: Stack, constants: Constants) -> None:
    canvas, *maps = in_order([result.map for result in stack.results])
    shape: Any = shape_of(stack.canvas)
    placements = _background([canvas, *maps], shape)

    name, opset = f"{stack.canvas.name}/empty_road", model.opset_imports[""]
    entry = lowered_entry(Trace(name, opset), stack, constants)
    masks = {canvas: entry.mask}
    for own in maps:
        masks[own] = _mask(own, [masks[x] for x in own.sources], placements[own].layout.index.shape)
    condition = _pays(masks, placements)
    condition = condition if isinstance(entry, ScannedCanvas) else condition & entry.is_valid

    g = Trace(f"{name}/then", opset)
    layers = _Layers(g, placements, masks)
    index = numbered(g.term(entry.mask.value), placements[canvas].layout)
    zeros = g.term(np.zeros((1, canvas.channels), np.float32))
    layers.rows[canvas] = _Rows(zeros, entry.live_rows(index), index)
    for own in maps:
        layers.add(own)
    results = []
    for result in stack.results:
        cells = layers.all_rows(result.map).take(layers.rows[result.map].index)
        results.append(cells if result.is_channels_last else cells.transpose(0, 3, 1, 2))
    branch(model.graph, stack, condition, results)


def _has_known_sizes(stack: Stack) -> bool:
    """The background is worked out for one size, on which all of the maps must fit together."""
    shape = fixed_shape(stack.canvas)
    if shape is None or len(shape) != 4 or not math.prod(shape):
        return False
    try:
        _background(in_order([result.map for result in stack.results]), shape)
    except Declined:
        return False
    return True


def skip_empty_road(model: ir.Model, constants: Constants) -> list[str]:
    """Rewrite a resolved model's stacks. Returns what it did, in words."""
    stacks = list(find_stacks(model, lambda initializers: constants, _has_known_sizes))
    for stack in stacks:
        _rewrite(model, stack, constants)
    if not stacks:
        return ["found no convolutions of a scattered canvas of a fixed size, so none skips a cell"]
    return [f"{stack.title} will skip the empty road" for stack in stacks]
