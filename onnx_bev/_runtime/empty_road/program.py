"""One run of a stack's steps: deciding whether it pays, and then computing it."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev._passes.empty_road import entries
from onnx_bev._passes.empty_road.layouts import USUAL_TAPS, Declined, Geometry, Layout, Placement
from onnx_bev._passes.empty_road.maps import Cellwise, Convolved, Map, in_order
from onnx_bev._passes.empty_road.stacks import Stack
from onnx_bev._passes.graph.values import fixed_shape
from onnx_bev._runtime import bridge, runs
from onnx_bev._runtime.empty_road.steps import Step, costs_of, require_tame, step_for

_HIGHEST_COST = 0.75
"""As a share of the dense layers'. It leaves room for the copies into and out of this node."""
_STEP_COST = 4e6
"""The time that Python takes for a step, about 0.1 ms, in the unit of the steps' costs."""
_HIGHEST_WASTE = 0.1
"""What it may cost to find that a frame is too full, as a share of the dense layers' cost."""
_PLANNING_COST = 500
"""For placing one cell with a window of up to 3 x 3. A wider one costs more, by its taps."""
_MOST_CELLS = 2**30
"""Rows are numbered in int32."""
_CONVOLUTIONS_ON_DEMAND = 2
"""Those of a box head. Further back, the windows of the wanted cells cover most of the map."""
_NO_MAP = np.zeros((0, 1, 1), np.int32)


def may_pay(stack: Stack) -> bool:
    """Whether the dense layers cost so much that trying to skip them is cheap beside it."""
    canvas, *maps = in_order([result.map for result in stack.results])
    areas = {canvas: 1.0}
    for own in maps:
        areas[own] = areas[own.sources[0]] * own.geometry.growth
    cost, dense_cost = sum(np.multiply(costs_of(own), areas[own]) for own in areas)  # type: ignore
    sizes = fixed_shape(stack.canvas)
    cells = math.prod(sizes) / canvas.channels if sizes else math.inf
    fixed_cost = _STEP_COST * len(maps) / max(cells, 1)
    copying = stack.entry.cost * canvas.channels
    if isinstance(stack.entry, entries.Whole):  # every cell is computed, and planned only once
        copying += sum(stack.entry.cost * result.map.channels for result in stack.results)
        return fixed_cost + cost + copying < dense_cost and cost < _HIGHEST_COST * dense_cost
    placings = (area * max(1, own.geometry.taps / USUAL_TAPS) for own, area in areas.items())
    is_cheap_to_try = copying + _PLANNING_COST * sum(placings) <= _HIGHEST_WASTE * dense_cost
    return is_cheap_to_try and fixed_cost < _HIGHEST_COST * dense_cost


def _on_demand(stack: Stack) -> set[Map]:
    """The last layers of the results that are only gathered from, as far as nothing shares them."""
    results = [result.map for result in stack.results]
    readers = collections.Counter(
        [*results, *(x for own in in_order(results) for x in own.sources)]
    )
    found: set[Map] = set()
    pending = [
        (result.map, _CONVOLUTIONS_ON_DEMAND) for result in stack.results if result.selections
    ]
    while pending:
        own, left = pending.pop()
        if left and readers[own] == 1 and isinstance(own, Convolved | Cellwise):
            found.add(own)
            pending += [(source, left - isinstance(own, Convolved)) for source in own.sources]
    return found


@dataclass
class _Run:
    """What a run keeps for the steps on demand."""

    placements: dict[Step, Placement]
    rows: dict[Step, Array]
    numbers: dict[Step, Array] = field(default_factory=dict)
    """For a step on demand, which of its rows those are, in order."""


class Program:
    """What the bridge nodes of a stack run. `rewrite` describes their inputs and outputs."""

    def __init__(self, stack: Stack, context: Context) -> None:
        self._entry, self._context, self.title = stack.entry, context, stack.title
        steps: dict[Map, Step] = {}
        on_demand = _on_demand(stack)
        for own in in_order([result.map for result in stack.results]):
            steps[own] = step_for(own, tuple(steps[x] for x in own.sources), own in on_demand)
        self._results = [steps[result.map] for result in stack.results]
        self._is_selected = [bool(result.selections) for result in stack.results]
        self._canvas, *self._steps = in_order(self._results)

        read_later = (
            source for step in self._steps if step.is_on_demand for source in step.sources
        )
        kept = {*self._results, *read_later}
        last_readers = {source: step for step in self._steps for source in step.sources}
        self._last_readers = {x: step for x, step in last_readers.items() if x not in kept}
        self._plan_if_full: tuple[Layout | None, dict[Step, Placement]] = None, {}
        self._outcome = "not run"

    @property
    def report(self) -> str:
        """What the last run did."""
        return f"{self.title}: {self._outcome}"

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        try:
            layout, make_rows = self._entry.occupied(arrays)
            placements = self._planned(layout)
            share = self._share_of_cells(placements)
            rows = make_rows()
            if rows.shape[1] != self._canvas.channels:
                raise Declined("the canvas has an unexpected shape")
            require_tame(rows)
            computed = self._compute(placements, rows)
            results = self._packed(placements, computed)
        except InputError as error:
            raise InputError(f"{self.title}: {error}") from None
        except (Declined, MemoryError) as reason:
            self._outcome = f"ran densely, because {str(reason) or 'memory is short'}"
            nothing = np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros((0, 7), np.int64)
            return [np.zeros(1, np.uint8), *nothing]
        if any(self._is_selected):
            runs.current.kept[self] = _Run(placements, computed)
        skipped = f"skipped the empty road, and computed {share:.0%} of the cells"
        is_an_image = isinstance(self._entry, entries.Whole)
        self._outcome = "computed every cell by Winograd's method" if is_an_image else skipped
        return [np.ones(1, np.uint8), *results]

    def _planned(self, canvas: Layout) -> dict[Step, Placement]:
        """An image has the same layout in every run, so its plan is kept."""
        planned_for, placements = self._plan_if_full
        if planned_for is not canvas:
            placements = self._place(canvas)
            if canvas.count > canvas.index.size:
                self._plan_if_full = canvas, placements
        return placements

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
        dense_cost = sum(step.dense_cost * layout.index.size for step, layout in maps)
        maps = [(step, layout) for step, layout in maps if not step.is_on_demand]
        cost = sum(_STEP_COST + step.cost * layout.count for step, layout in maps)
        share = sum(step.dense_cost * (layout.count - 1) for step, layout in maps) / dense_cost
        if cost > _HIGHEST_COST * dense_cost:
            raise Declined(f"computing {share:.0%} of the cells would save too little")
        return share

    def _compute(self, placements: dict[Step, Placement], canvas: Array) -> dict[Step, Array]:
        """The rows of the results, and of what the steps on demand read."""
        rows = {self._canvas: canvas}
        for step in (step for step in self._steps if not step.is_on_demand):
            inputs = [rows[source] for source in step.sources]
            rows[step] = step.compute(self._context, placements[step], inputs)
            for source in set(step.sources):
                if self._last_readers.get(source) is step:
                    del rows[source]
        return rows

    def _packed(self, placements: dict[Step, Placement], rows: dict[Step, Array]) -> list[Array]:
        """A bridge node has a fixed number of outputs, so the results are laid end to end."""
        maps = [
            (np.zeros(0, np.float32), _NO_MAP)
            if is_selected
            else (rows[x], placements[x].layout.index)
            for x, is_selected in zip(self._results, self._is_selected, strict=True)
        ]
        places, rows_end, index_end = [], 0, 0
        for part, index in maps:
            rows_start, rows_end = rows_end, rows_end + part.size
            index_start, index_end = index_end, index_end + index.size
            places.append([rows_start, rows_end, index_start, index_end, *index.shape])
        flat = [np.concatenate(arrays, axis=None) for arrays in zip(*maps, strict=True)]
        return [*flat, np.array(places, np.int64)]

    def selector(self, result: int, width: int) -> bridge.Runner:
        """What gathers from that result, as if it were reshaped to rows of this width."""
        return functools.partial(self._select, self._results[result], width)

    def _select(self, step: Step, width: int, arrays: Sequence[Array]) -> list[Array]:
        is_done, indices = arrays
        if not is_done[0] or not len(indices):
            return [np.zeros((0, width), np.float32)]
        run = runs.current.kept[self]
        index, parts = run.placements[step].layout.index.reshape(-1), step.channels // width
        if not -len(index) * parts <= indices.min() <= indices.max() < len(index) * parts:
            raise InputError(
                f"{self.title}: a Gather's index is beyond its {len(index) * parts} rows"
            )
        cells, part = np.divmod(indices, parts)
        rows, places = self._some_rows(run, step, index[cells])
        return [rows.reshape(len(rows), parts, width)[places, part]]

    def _some_rows(self, run: _Run, step: Step, wanted: Array) -> tuple[Array, Array]:
        """An array that has the `wanted` rows of a step among its own, and their places in it."""
        if not step.is_on_demand:
            return run.rows[step], wanted
        numbers = run.numbers.get(step)
        # A decoder first tests some boxes, and then takes those that pass.
        if numbers is None or not np.isin(wanted, numbers).all():
            numbers = run.numbers[step] = np.union1d(wanted, 0)
            run.rows[step] = self._compute_some(run, step, numbers)
        return run.rows[step], numbers.searchsorted(wanted)

    def _compute_some(self, run: _Run, step: Step, numbers: Array) -> Array:
        all_reads: Any = run.placements[step].reads
        # A window's taps all read one source. A cellwise step has a column for each source.
        by_source = np.split(all_reads[numbers[1:] - 1], len(step.sources), axis=1)
        pairs = zip(step.sources, by_source, strict=True)
        inputs, reads = zip(*(self._some_rows(run, *pair) for pair in pairs), strict=True)
        table = np.hstack(reads, dtype=np.int32)
        return step.compute(
            self._context, Placement(Layout(_NO_MAP, len(numbers)), lambda: table), inputs
        )
