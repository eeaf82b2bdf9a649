"""The ways to a canvas's occupied cells, as in `entries`, but in standard operators."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import known
from onnx_bev._passes.empty_road import entries
from onnx_bev._passes.empty_road.layouts import Layout
from onnx_bev._passes.empty_road.stacks import Stack
from onnx_bev._passes.graph.values import shape_of
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._tracing import Term, Trace


def numbered(mask: Term, background: Layout) -> Term:
    """A map's index. The live cells get the rows after the background's, in their order."""
    g = mask.trace
    counted = g.CumSum(mask.to(np.int32).reshape(-1), 0).reshape(*background.index.shape)
    return g.Where(mask > 0.0, counted + np.int32(background.count - 1), background.index)


class ScannedCanvas:
    """The canvas is made, and its cells that are not all zero are live."""

    def __init__(self, g: Trace, stack: Stack) -> None:
        self._canvas = stack.canvas
        sums = g.ReduceL1(stack.canvas, [1], keepdims=0)
        self.mask = (~sums.equals(0.0)).to(np.float32)  # true of NaN too

    def live_rows(self, index: Term) -> Term:
        g = index.trace
        by_channel = g.Flatten(g.term(self._canvas).transpose(1, 0, 2, 3), axis=1)
        return by_channel.take(g.where_true(index.reshape(-1)), axis=1).transpose(1, 0)


class ScatteredCanvas:
    """The scatter's updates go straight into rows, and only the dense layers need the canvas.

    With an index that is off the canvas `is_valid` is false, so that the ScatterND reports it.
    """

    def __init__(self, g: Trace, stack: Stack, scatter: entries.Scatter, depth: int) -> None:
        self._scatter = scatter
        self._updates, *indices = entries.scattered_in(stack.canvas)
        given = [g.term(item) for item in indices]
        if len(given) == 1:
            given = [given[0].take(axis, -1) for axis in range(depth)]
        sizes = scatter.sizes[:depth]
        wrapped = [g.Where(x < 0, x + size, x) for x, size in zip(given, sizes, strict=True)]
        clipped = [g.Clip(x, 0, size - 1) for x, size in zip(wrapped, sizes, strict=True)]
        pairs = zip(wrapped, clipped, strict=True)
        misses = (g.ReduceSum((~x.equals(y)).to(np.int64), keepdims=0) for x, y in pairs)
        self.is_valid = functools.reduce(operator.add, misses).equals(0)

        self._cells = _offsets(g, clipped, scatter.cell_strides)
        self._channels = _offsets(g, clipped, scatter.channel_strides)
        self._in_update = np.tensordot(
            scatter.channel_strides[depth:], np.indices(scatter.sizes[depth:]), 1
        )
        batch, _, height, width = scatter.canvas_shape
        cells = self._cells.reshape(-1)
        blank = g.full([batch * height * width], 0.0)
        self.mask = g.ScatterElements(blank, cells, g.Expand(1.0, cells.size()))
        self.mask = self.mask.reshape(batch, height, width)

    def live_rows(self, index: Term) -> Term:
        g, channels = index.trace, self._scatter.canvas_shape[1]
        rows = index.reshape(-1).take(self._cells.value).to(np.int64) - 1
        starts = rows * channels + self._channels.value
        if self._in_update.ndim:
            starts = starts.new_axis(*range(-self._in_update.ndim, 0)) + self._in_update
        targets = g.Expand(starts, g.Shape(self._updates)).reshape(-1)
        count = g.ReduceMax(index, keepdims=0).to(np.int64).reshape(1)
        blank = g.full([count * channels], 0.0)
        return g.ScatterElements(blank, targets, g.term(self._updates).reshape(-1)).reshape(
            -1, channels
        )


def _offsets(g: Trace, coordinates: Sequence[Term], strides: Array) -> Term:
    terms = [x * int(stride) for x, stride in zip(coordinates, strides, strict=False) if stride]
    return functools.reduce(operator.add, terms) if terms else g.term(0)


def _indexed_axes(stack: Stack) -> int:
    """How many axes the scatter's indices have, or 0 if that is not known."""
    _, first, *others = entries.scattered_in(stack.canvas)
    last: Any = ((first and shape_of(first)) or [None])[-1]
    return 1 + len(others) if others else last if known(last) else 0


def lowered_entry(g: Trace, stack: Stack, constants: Constants) -> ScannedCanvas | ScatteredCanvas:
    scatter = stack.entry
    if isinstance(scatter, entries.Scatter) and (depth := _indexed_axes(stack)):
        has_fixed_sizes = all(
            map(constants.is_fixed, entries.shape_inputs(entries.making_of(stack.canvas)))
        )
        fills_one_cell = (
            scatter.cell_strides[:depth].any() and not scatter.cell_strides[depth:].any()
        )
        if has_fixed_sizes and fills_one_cell:
            return ScatteredCanvas(g, stack, scatter, depth)
    return ScannedCanvas(g, stack)
