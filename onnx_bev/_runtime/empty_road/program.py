"""One run of a stack's steps: deciding whether it pays, and then computing it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import Shape, known
from onnx_bev._runtime.empty_road.entries import Entry
from onnx_bev._runtime.empty_road.layouts import USUAL_TAPS, Declined, Geometry, Layout, Placement
from onnx_bev._runtime.empty_road.steps import Step, require_tame

_HIGHEST_COST = 0.6
"""As a share of the dense layers'. It leaves room for the copies into and out of this node."""
_STEP_COST = 4e6
"""The time that Python takes for a step, about 0.1 ms, in the unit of the steps' costs."""
_HIGHEST_WASTE = 0.1
"""What it may cost to find that a frame is too full, as a share of the dense layers' cost."""
_PLANNING_COST = 500
"""For placing one cell with a window of up to 3 x 3. A wider one costs more, by its taps."""
_MOST_CELLS = 2**30
"""Rows are numbered in int32."""


def in_order(results: Sequence[Step]) -> list[Step]:
    """The steps that `results` need. One branch at a time, so that few maps are held at once."""
    done: dict[Step, None] = {}
    pending = list(reversed(results))
    while pending:
        missing = [source for source in pending[-1].sources if source not in done]
        if missing:
            pending += reversed(missing)
        else:
            done[pending.pop()] = None
    return list(done)


def may_pay(results: Sequence[Step], entry: Entry, canvas_shape: Shape | None) -> bool:
    """Whether the dense layers cost so much that trying to skip them is cheap beside it."""
    if not results:
        return False
    canvas, *steps = in_order(results)
    areas = {canvas: 1.0}
    for step in steps:
        areas[step] = areas[step.sources[0]] * step.geometry.growth
    dense_cost = sum(step.dense_cost * areas[step] for step in steps)
    placings = (area * max(1, step.geometry.taps / USUAL_TAPS) for step, area in areas.items())
    planning_cost = _PLANNING_COST * sum(placings)
    if _HIGHEST_WASTE * dense_cost < entry.cost * canvas.channels + planning_cost:
        return False
    sizes: Any = canvas_shape
    if sizes is None or not known(*sizes):
        return True
    cells = math.prod(sizes) / canvas.channels
    return _STEP_COST * len(steps) < _HIGHEST_COST * dense_cost * cells


class Program:
    """What the bridge node of a stack runs. `rewrite` describes its inputs and outputs.

    Args:
        entry: How it gets the canvas.
        results: The maps that the rest of the model reads.
        context: The threads.
        title: How `report` names the stack.
    """

    def __init__(self, entry: Entry, results: Sequence[Step], context: Context, title: str) -> None:
        self._entry, self._results, self._context, self._title = entry, results, context, title
        self._canvas, *self._steps = in_order(results)
        last_readers = {source: step for step in self._steps for source in step.sources}
        self._last_readers = {
            source: step for source, step in last_readers.items() if source not in results
        }
        self._outcome = "not run"

    @property
    def report(self) -> str:
        """What the last run did."""
        return f"{self._title}: {self._outcome}"

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        try:
            layout, make_rows = self._entry.occupied(arrays)
            placements = self._place(layout)
            share = self._share_of_cells(placements)
            rows = make_rows()
            if rows.shape[1] != self._canvas.channels:
                raise Declined("the canvas has an unexpected shape")
            require_tame(rows)
            results = self._packed(placements, self._compute(placements, rows))
        except InputError as error:
            raise InputError(f"{self._title}: {error}") from None
        except (Declined, MemoryError) as reason:
            self._outcome = f"ran densely, because {str(reason) or 'memory is short'}"
            nothing = np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros((0, 7), np.int64)
            return [np.zeros(1, np.uint8), *nothing]
        self._outcome = f"skipped the empty road, and computed {share:.0%} of the cells"
        return [np.ones(1, np.uint8), *results]

    def _place(self, canvas: Layout) -> dict[Step, Placement]:
        """Every step's placement. The branches of a head share theirs."""
        placements = {self._canvas: Placement(canvas)}
        known: dict[tuple[Geometry, tuple[Layout, ...]], Placement] = {}
        for step in self._steps:
            inputs = tuple(placements[source].layout for source in step.sources)
            if (step.geometry, inputs) not in known:
                known[step.geometry, inputs] = step.geometry.place(inputs)
            placements[step] = known[step.geometry, inputs]
            layout = placements[step].layout
            if max(layout.index.size, layout.count) > _MOST_CELLS:
                raise Declined("a map is too large")
        return placements

    def _share_of_cells(self, placements: dict[Step, Placement]) -> float:
        """The rows over the cells, weighted by their work. Declines if they are too many to pay."""
        maps = [(step, placements[step].layout) for step in self._steps]
        cost = sum(_STEP_COST + step.cost * layout.count for step, layout in maps)
        dense_cost = sum(step.dense_cost * layout.index.size for step, layout in maps)
        share = sum(step.dense_cost * (layout.count - 1) for step, layout in maps) / dense_cost
        if cost > _HIGHEST_COST * dense_cost:
            raise Declined(f"computing {share:.0%} of the cells would save too little")
        return share

    def _compute(self, placements: dict[Step, Placement], canvas: Array) -> dict[Step, Array]:
        """The rows of the results."""
        rows = {self._canvas: canvas}
        for step in self._steps:
            inputs = [rows[source] for source in step.sources]
            rows[step] = step.compute(self._context, placements[step], inputs)
            for source in set(step.sources):
                if self._last_readers.get(source) is step:
                    del rows[source]
        return rows

    def _packed(self, placements: dict[Step, Placement], rows: dict[Step, Array]) -> list[Array]:
        """A bridge node has a fixed number of outputs, so the results are laid end to end."""
        all_rows = [rows[step] for step in self._results]
        indices = [placements[step].layout.index for step in self._results]
        places, rows_end, index_end = [], 0, 0
        for part, index in zip(all_rows, indices, strict=True):
            rows_start, rows_end = rows_end, rows_end + part.size
            index_start, index_end = index_end, index_end + index.size
            places.append([rows_start, rows_end, index_start, index_end, *index.shape])
        flat = [np.concatenate(arrays, axis=None) for arrays in (all_rows, indices)]
        return [*flat, np.array(places, np.int64)]
