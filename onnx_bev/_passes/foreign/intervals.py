"""Intervals of ranks, as BEVDet's and BEVFusion's kernels take them, turned into plain ranks.

Those kernels sum only the points inside intervals, take the cell from an interval's first point,
and assign the sum. Padding lies outside every interval or has length 0. Two intervals on one cell
race upstream, so they are refused, as are intervals that leave the ranks.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._errors import ModelError
from onnx_bev._opdef import Array
from onnx_bev._passes.foreign.faults import Faults
from onnx_bev._tracing import Term, Trace


def expand(
    g: Trace, starts: Term, lengths: Term, cells: Term, grid: int, faults: Faults
) -> tuple[Term, Term]:
    """Return the positions of the points inside intervals, and the cell of each.

    `cells` has an element for each point, and the grid has `grid` cells. Bad constants raise here,
    and bad inputs go to `faults`.
    """
    terms = (starts, lengths, cells)
    arrays = [term.constant.astype(np.int64).ravel() for term in terms if term.constant is not None]
    if len(arrays) == len(terms):
        positions, point_cells = expand_arrays(arrays[0], arrays[1], arrays[2], grid)
        return constant(g, positions), constant(g, point_cells)
    starts, lengths, cells = (term.to(np.int64).reshape(-1) for term in terms)
    starts, lengths = _usable(g, starts, lengths, cells.size(), faults)

    numbers = g.where_true(lengths > 0)
    starts, lengths = starts.take(numbers), lengths.take(numbers)
    targets = cells.take(starts)
    _test_cells(g, targets, numbers, grid, faults)
    interval, step = _spread(g, lengths)
    return faults.marked(starts.take(interval) + step, targets.take(interval))


def constant(g: Trace, indices: Array) -> Term:
    """An int32 constant. Values that do not fit stay out of range."""
    return g.term(indices.clip(-1, 2**31 - 1).astype(np.int32))


def expand_arrays(starts: Array, lengths: Array, cells: Array, grid: int) -> tuple[Array, Array]:
    """`expand` for int64 vectors."""
    if len(starts) != len(lengths):
        raise ModelError(f"there are {len(starts)} interval starts but {len(lengths)} lengths")
    numbers = np.flatnonzero(lengths)
    starts, lengths = starts[numbers], lengths[numbers]

    outside = (starts < 0) | (lengths < 0) | (lengths > len(cells) - starts)
    if outside.any():
        at = outside.argmax()
        raise ModelError(
            f"interval {numbers[at]}, of length {lengths[at]} at {starts[at]}, "
            f"leaves the {len(cells)} ranks"
        )
    if lengths.sum() > len(cells):
        raise ModelError(
            f"the intervals overlap: they cover {lengths.sum()} points, of {len(cells)}"
        )
    targets = cells[starts]
    off_grid = (targets < 0) | (targets >= grid)
    if off_grid.any():
        raise ModelError(f"the cell of interval {numbers[off_grid.argmax()]} is off the grid")
    distinct, uses = np.unique(targets, return_counts=True)
    if (uses > 1).any():
        cell = distinct[uses.argmax()]
        first, second, *_ = numbers[targets == cell]
        raise ModelError(
            f"intervals {first} and {second} share cell {cell}, "
            "so the original has no defined result"
        )

    offsets = lengths.cumsum() - lengths
    positions = np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())
    return positions, np.repeat(targets, lengths)


def _usable(
    g: Trace, starts: Term, lengths: Term, points: Term, faults: Faults
) -> tuple[Term, Term]:
    """The intervals, with length 0 for those that later steps could not index with."""
    unpaired = ~starts.size().equals(lengths.size())
    faults.add(unpaired, "the interval starts and lengths differ in number")
    starts, lengths = starts.cut(0, lengths.size()), lengths.cut(0, starts.size())

    outside = ~lengths.equals(0) & ((starts < 0) | (lengths < 0) | (lengths > points - starts))
    faults.add(outside, "interval # leaves the ranks")
    lengths = g.Where(outside, 0, lengths)

    # With a zero in front, CumSum never meets an empty tensor.
    overlapping = g.CumSum(g.vector(0, lengths), 0).cut(1) > points
    faults.add(overlapping, "the intervals up to interval # overlap, as they outnumber the ranks")
    return starts, g.Where(overlapping, 0, lengths)


def _test_cells(g: Trace, targets: Term, numbers: Term, grid: int, faults: Faults) -> None:
    """Test the cells of the intervals that have these `numbers`."""
    off_grid = (targets < 0) | (targets > grid - 1)
    faults.add(off_grid, "the cell of interval # is off the grid", numbers)
    # Each interval writes its number on its cell. If one reads another's back, they share it.
    slots = g.Where(off_grid, grid, targets)
    written = g.ScatterElements(g.full([grid + 1], 0), slots, numbers)
    shared = ~written.take(slots).equals(numbers)
    faults.add(shared, "interval # shares its cell with another", numbers)


def _spread(g: Trace, lengths: Term) -> tuple[Term, Term]:
    """For each point of intervals with positive `lengths`: its interval, and its place in that."""
    bounds = g.CumSum(g.vector(0, lengths), 0)
    total, offsets = bounds.cut(-1), bounds.cut(0, -1)
    marks = g.ScatterElements(g.full([total + 1], 0), offsets, g.Expand(1, offsets.size()))
    interval = g.CumSum(marks, 0).cut(0, -1) - 1
    return interval, g.arange(total) - offsets.take(interval)
