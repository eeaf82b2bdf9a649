"""Loops over chunks of nearby centres, each against the points near it, with ScatterElements.

A step lists its centres' candidates, drops those that are not accepted, and adds up the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx_bev._ops.common.neighbourhoods.lowering import SLACK, are_candidates
from onnx_bev._ops.common.rows import Rows
from onnx_bev._ops.common.strips import Pairs, Strips, check_counts
from onnx_bev._tracing import Term, Trace

check = check_counts


class _Candidates(NamedTuple):
    """A chunk's centres with their candidates, centre by centre and in input order."""

    centers: Term
    points: Term
    offsets: Term
    cells: Term
    """Counted through all the chunk's grids."""

    def where(self, g: Trace, flags: Term) -> _Candidates:
        kept = g.where_true(flags)
        return _Candidates(*(part.take(kept) for part in self))


def _list_candidates(
    g: Trace, pairs: Pairs, grid: Sequence[int], max_distance: float, ball: int
) -> _Candidates:
    flat = g.where_true(are_candidates(g, pairs, max_distance, ball).reshape(-1))
    centers = flat // pairs.points.size()
    points = pairs.points.take(flat - centers * pairs.points.size())
    offsets = g.Concat(*(offset.reshape(-1, 1).take(flat) for offset in pairs.offsets), axis=1)

    radius, count = np.float32(max_distance), math.prod(grid)
    edges = np.float32(2 * radius) / np.array(grid, np.float32)
    steps = g.Floor((offsets + radius).divided_by(edges)).to(np.int64)
    x, y, z = (steps.take(axis, axis=1) for axis in range(3))
    cells = g.Min((x * grid[1] + y) * grid[2] + z, count - 1)
    return _Candidates(centers, points, offsets, centers * count + cells)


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

    def pool(pairs: Pairs) -> list[Term]:
        centers = pairs.centers.size()
        cell_count = centers * cells
        taken = _list_candidates(g, pairs, grid, max_distance, ball)
        if first:
            taken = taken.where(g, _after_first(g, taken.cells, cell_count).equals(0))
        if sample_num:
            taken = taken.where(g, _after_first(g, taken.centers, centers) < sample_num)

        ones = g.Expand(1, taken.cells.size())
        counts = g.ScatterElements(g.full([cell_count], 0), taken.cells, ones, reduction="add")
        divisors = g.Max(counts, 1).to(np.float32).new_axis(1)
        pooled = _sums(g, features.take(taken.points), taken.cells, cell_count) / divisors
        offsets = _sums(g, taken.offsets, taken.cells, cell_count) / divisors
        return [
            pooled.reshape(centers, cells, channels),
            offsets.reshape(centers, cells, 3),
            counts.to(np.int32).reshape(centers, cells),
        ]

    def elements_per_center(points: Term) -> Term:
        limit = cells if first else sample_num
        most_accepted = g.Min(points, [limit]) if limit else points
        return points + (most_accepted + cells) * (channels + 3)

    means = [Rows(np.float32, [cells, width]) for width in (channels, 3)]
    results = [*means, Rows(np.int32, [cells])]
    return Strips(g, geometry).search(max_distance * SLACK, pool, results, 1, elements_per_center)
