"""A Loop over chunks of centres, with a million pairs at once. Time is centres x points.

A step tests every pair, lists the candidates, and adds those accepted with ScatterElements.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx_bev._ops.common.neighbourhoods.lowering import Chunk, over_neighbourhoods
from onnx_bev._ops.common.rows import Rows
from onnx_bev._tracing import Term, Trace


class _Pairs(NamedTuple):
    """A chunk's centres with their candidates, centre by centre and in input order."""

    centers: Term
    points: Term
    offsets: Term
    cells: Term
    """Counted through all the chunk's grids."""

    def where(self, g: Trace, flags: Term) -> _Pairs:
        kept = g.where_true(flags)
        return _Pairs(*(part.take(kept) for part in self))


def _list_pairs(g: Trace, chunk: Chunk, grid: Sequence[int], max_distance: float) -> _Pairs:
    flat, columns = g.where_true(chunk.is_candidate.reshape(-1)), chunk.points.size(1)
    centers = flat // columns
    points = flat - centers * columns
    offsets = chunk.points.take(points, axis=1).transpose(1, 0) - chunk.centers.take(centers)

    radius, count = np.float32(max_distance), math.prod(grid)
    edges = np.float32(2 * radius) / np.array(grid, np.float32)
    steps = g.Floor((offsets + radius) / edges).to(np.int64)
    x, y, z = (steps.take(axis, axis=1) for axis in range(3))
    cells = g.Min((x * grid[1] + y) * grid[2] + z, count - 1)
    return _Pairs(centers, points + chunk.low, offsets, centers * count + cells)


def _after_first(g: Trace, groups: Term, group_count: Term) -> Term:
    """How many places each element comes after the first of its group."""
    places = g.arange(groups.size())
    blank = g.full([group_count], groups.size())
    return places - g.ScatterElements(blank, groups, places, reduction="min").take(groups)


def _sums(g: Trace, rows: Term, cells: Term, cell_count: Term) -> Term:
    places = g.Expand(cells.new_axis(1), g.Shape(rows))
    blank = g.full([cell_count, rows.size(1)], 0.0)
    return g.ScatterElements(blank, places, rows, reduction="add")


def build(
    g: Trace,
    *inputs: Term,
    grid: Sequence[int],
    max_distance: float,
    ball: int,
    sample_num: int,
    first: int,
) -> list[Term]:
    *geometry, features = inputs
    cells, channels = math.prod(grid), features.size(1)

    def compute(chunk: Chunk) -> list[Term]:
        centers = chunk.rows.size()
        cell_count = centers * cells
        pairs = _list_pairs(g, chunk, grid, max_distance)
        if first:
            pairs = pairs.where(g, _after_first(g, pairs.cells, cell_count).equals(0))
        if sample_num:
            pairs = pairs.where(g, _after_first(g, pairs.centers, centers) < sample_num)

        ones = g.Expand(1, pairs.cells.size())
        counts = g.ScatterElements(g.full([cell_count], 0), pairs.cells, ones, reduction="add")
        divisors = g.Max(counts, 1).to(np.float32).new_axis(1)
        pooled = _sums(g, features.take(pairs.points), pairs.cells, cell_count) / divisors
        offsets = _sums(g, pairs.offsets, pairs.cells, cell_count) / divisors
        return [
            pooled.reshape(centers, cells, channels),
            offsets.reshape(centers, cells, 3),
            counts.to(np.int32).reshape(centers, cells),
        ]

    most_accepted = features.size()
    if limit := cells if first else sample_num:
        most_accepted = g.Min(most_accepted, [limit])
    means = [Rows(np.float32, [cells, width]) for width in (channels, 3)]
    return over_neighbourhoods(
        g,
        geometry,
        compute,
        [*means, Rows(np.int32, [cells])],
        max_distance=max_distance,
        ball=ball,
        padding=1,
        elements_per_center=(most_accepted + cells) * (channels + 3),
    )
