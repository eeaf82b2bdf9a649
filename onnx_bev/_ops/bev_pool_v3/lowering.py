"""Pooling in standard operators.

`ScatterND(reduction="add")` is no option: in onnxruntime it races on repeated indices. ScatterElements is
right but slow for each element, so both forms here do most of the adding with MatMul.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._spec import Array
from onnx_bev._tracing import Term, Trace

_BLOCK = 8
"""With ranks that change, a cell's points are summed this many at a time before the scatter."""
_GROUP_ELEMENTS = 2**19
"""With constant ranks, about the most gathered features alive at once, so that they stay in the cache."""


def _weighted_sums(g: Trace, weights: Term, rows: Term, weight_ranks: Term, row_ranks: Term) -> Term:
    """For ranks of shape `[n, k]`, the n sums of k weighted rows, as `[n, 1, c]`."""
    return g.MatMul(weights.take(weight_ranks.new_axis(1)), rows.take(row_ranks))


def _with_constant_ranks(
    g: Trace, weights: Term, rows: Term, weight_ranks: Array, row_ranks: Array, targets: Array, count: int, c: int
) -> Term:
    """Cells with about as many points share a MatMul; a last Gather puts the sums in their places."""
    order = np.argsort(targets, kind="stable")
    cells, starts, lengths = np.unique(targets[order], return_index=True, return_counts=True)
    step = 2 ** np.maximum(np.log2(lengths).astype(int) - 2, 0)
    padded = -(-lengths // step) * step  # by less than a quarter
    sums, places, done = [rows.cut(0, 1).new_axis(0)], np.zeros(count, np.int32), 1
    for length in np.unique(padded):
        alike = np.flatnonzero(padded == length)
        pieces = min(len(alike), -(-len(alike) * length * c // _GROUP_ELEMENTS))
        for group in np.array_split(alike, pieces):
            real = np.arange(length) < lengths[group, None]
            points = order[np.where(real, starts[group, None] + np.arange(length), 0)]
            ranks = (g.term(np.where(real, r[points] + 1, 0).astype(np.int32)) for r in (weight_ranks, row_ranks))
            sums.append(_weighted_sums(g, weights, rows, *ranks))
            places[cells[group]] = done + np.arange(len(group))
            done += len(group)
    return g.Concat(*sums, axis=0).take(places)


def _with_any_ranks(
    g: Trace, weights: Term, rows: Term, weight_ranks: Term, row_ranks: Term, targets: Term, count: Term
) -> Term:
    """Sort the points by cell, sum each cell's points in blocks, and scatter only the blocks."""
    # One more point, with the zero weight and row, keeps every tensor below from being empty.
    targets = g.vector(0, targets)
    weight_ranks, row_ranks = g.vector(0, weight_ranks + 1), g.vector(0, row_ranks + 1)
    total = targets.size()
    cells, order = g.TopK(targets, total, largest=0, outputs=2)
    firsts = g.NonZero(~cells.equals(g.vector(-1, cells.cut(0, -1)))).reshape(-1)
    blocks = (g.vector(firsts.cut(1), total) - firsts + (_BLOCK - 1)) / _BLOCK
    run = g.segments(blocks, g.ReduceSum(blocks))
    starts = (firsts - g.CumSum(blocks, 0, exclusive=1) * _BLOCK).take(run) + g.arange(run.size()) * _BLOCK
    positions = starts.new_axis(1) + np.arange(_BLOCK)
    real = positions < g.vector(firsts.cut(1), total).take(run).new_axis(1)
    points = g.vector(order, 0).take(g.Where(real, positions, total))
    sums = g.Squeeze(_weighted_sums(g, weights, rows, weight_ranks.take(points), row_ranks.take(points)), [1])
    places = g.Expand(cells.take(starts).new_axis(1), g.Shape(sums))
    return g.ScatterElements(g.full([count, rows.size(1)], 0.0), places, sums, reduction="add")


def scatter_rows(
    g: Trace,
    weights: Term,
    source: Term,
    weight_ranks: Term,
    row_ranks: Term,
    targets: Term,
    count: int | Term,
    c: int | None = None,
) -> Term:
    """`out[targets[i]] += weights[weight_ranks[i]] * source[row_ranks[i]]` for a 2-D source; reshape the result."""
    # Padding points at a zero weight and a zero row, so that it cannot spread an infinity.
    weights = g.Concat([0.0], weights.reshape(-1), axis=0)
    rows = g.Concat(g.full([1, source.size(1)], 0.0), source, axis=0)
    fixed = [ranks.constant for ranks in (weight_ranks, row_ranks, targets) if ranks.constant is not None]
    if len(fixed) == 3 and isinstance(count, int) and c:
        return _with_constant_ranks(g, weights, rows, fixed[0], fixed[1], fixed[2], count, c)
    weight_ranks, row_ranks, targets = map(g.unwrapped, (weight_ranks, row_ranks, targets))
    return _with_any_ranks(g, weights, rows, weight_ranks, row_ranks, targets, g.Max(g.vector(count), [1]))


def build(
    g: Trace,
    depth: Term | None,
    feat: Term,
    ranks_depth: Term,
    ranks_feat: Term,
    ranks_bev: Term,
    *,
    b: int,
    d: int,
    h: int,
    w: int,
    c: int,
    with_depth: int = 0,
) -> list[Term]:
    if depth is None:
        depth = g.term([1.0])
        if ranks_bev.constant is None:
            ranks_feat = g.arange(ranks_bev.size())
            ranks_depth = ranks_feat * 0
        else:
            ranks_feat = g.term(np.arange(len(ranks_bev.constant)))
            ranks_depth = g.term(np.zeros_like(ranks_bev.constant))
    sums = scatter_rows(g, depth, feat.reshape(-1, c), ranks_depth, ranks_feat, ranks_bev, b * d * h * w, c)
    return [sums.reshape(b, d, h, w, c)]
