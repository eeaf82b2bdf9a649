"""Intervals of ranks, as BEVDet's and BEVFusion's kernels take them, turned into plain ranks.

Those kernels sum only the points inside intervals, take the cell from an interval's first point, and assign
the sum. Padding lies outside every interval or has length 0. Two intervals on one cell race upstream, so
they are refused, as are intervals that leave the ranks.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._errors import ModelError
from onnx_bev._opdef import Array
from onnx_bev._tracing import Term, Trace

NOTE = (
    ", where a last rank of -1 means that an interval leaves the ranks, overlaps others or lacks a length, "
    "and -2 that two intervals share a cell"
)


def expand(g: Trace, starts: Term, lengths: Term, cells: Term, grid: int) -> tuple[Term, Term]:
    """Return the positions of the points inside intervals, and the cell of each.

    `cells` has an element for each point. Bad constants raise here; bad inputs fail the run.
    """
    if starts.constant is None or lengths.constant is None or cells.constant is None:
        starts, lengths, cells = (
            term.to(np.int64).reshape(-1) for term in (starts, lengths, cells)
        )
        return _traced(g, starts, lengths, cells, grid)
    arrays = expand_arrays(
        *(
            array.astype(np.int64).ravel()
            for array in (starts.constant, lengths.constant, cells.constant)
        )
    )
    return constant(g, arrays[0]), constant(g, arrays[1])


def constant(g: Trace, indices: Array) -> Term:
    """An int32 constant. Values that do not fit stay out of range."""
    return g.term(indices.clip(-1, 2**31 - 1).astype(np.int32))


def expand_arrays(starts: Array, lengths: Array, cells: Array) -> tuple[Array, Array]:
    """`expand` for int64 vectors."""
    if len(starts) != len(lengths):
        raise ModelError(f"there are {len(starts)} interval starts but {len(lengths)} lengths")
    starts, lengths = starts[lengths != 0], lengths[lengths != 0]
    if (wrong := (starts < 0) | (lengths < 0) | (lengths > len(cells) - starts)).any():
        at = wrong.argmax()
        raise ModelError(
            f"the interval of length {lengths[at]} at {starts[at]} leaves the {len(cells)} ranks"
        )
    if lengths.sum() > len(cells):
        raise ModelError(
            f"the intervals overlap: they cover {lengths.sum()} points, of {len(cells)}"
        )
    targets, uses = np.unique(cells[starts], return_counts=True)
    if (uses > 1).any():
        raise ModelError(
            f"two intervals share cell {targets[uses.argmax()]}, so the original has no defined result"
        )
    positions = np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
    return positions, np.repeat(cells[starts], lengths)


def _traced(g: Trace, starts: Term, lengths: Term, cells: Term, grid: int) -> tuple[Term, Term]:
    """The same in operators whose form is unchanged since opset 11."""

    def count(flags: Term) -> Term:
        return g.ReduceSum(flags.to(np.int64), keepdims=1)

    def where_true(flags: Term) -> Term:
        return g.NonZero(flags).reshape(-1)

    points = cells.size()
    unpaired = ~starts.size().equals(lengths.size())
    starts, lengths = starts.cut(0, lengths.size()), lengths.cut(0, starts.size())
    real = ~lengths.equals(0)
    outside = count(real & ((starts < 0) | (lengths < 0) | (lengths > points - starts))) > 0
    outside = outside | unpaired | (g.ReduceSum(lengths, keepdims=1) > points)
    kept = where_true(real & ~outside)
    starts, lengths = starts.take(kept), lengths.take(kept)
    targets = cells.take(starts)

    # Each interval writes its number on its cell; if one reads another's back, they share it.
    numbers = g.arange(kept.size())
    slots = g.Where((targets < 0) | (targets > grid - 1), numbers + grid, targets)
    shared = (
        count(
            ~g.ScatterElements(g.full([kept.size() + grid], 0), slots, numbers)
            .take(slots)
            .equals(numbers)
        )
        > 0
    )

    # With a zero in front, no step below meets an empty tensor.
    offsets = g.CumSum(g.vector(0, lengths), 0)
    total, offsets = offsets.cut(-1), offsets.cut(0, -1)
    marks = g.ScatterElements(g.full([total + 1], 0), offsets, g.Expand(1, offsets.size()))
    interval = g.CumSum(marks, 0).cut(0, -1) - 1
    positions = (starts - offsets).take(interval) + g.arange(total)

    # A graph cannot raise, so a fault becomes one more point, in a cell that BEVPoolV3 refuses.
    fault = where_true(outside | shared)
    code = g.Where(outside, [-1], [-2]).take(fault)
    return g.vector(positions, fault), g.vector(targets.take(interval), code)
