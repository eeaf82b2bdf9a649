"""With constant ranks, Gather and MatMul by groups of cells; memory grows with the grid. With ranks
as inputs, a sort, MatMul on blocks and ScatterElements; memory grows with points x channels.

`ScatterND(reduction="add")` is no option: in onnxruntime it races on repeated indices.
ScatterElements is right but slow for each element, so both forms here do most of the adding with
MatMul. That takes groups of equal length, so groups are padded. Padding points at weight 0 and row
0, which are zeros put in front of the real ones, so that it cannot spread an infinity.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import known
from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Term, Trace

_BLOCK = 8
"""With ranks that change, a cell's points are summed this many at a time before the scatter."""
_GROUP_ELEMENTS = 2**19
"""With constant ranks, about the most features gathered at once, so that they stay in the cache."""


def _weighted_sums(
    g: Trace, weights: Term, rows: Term, weight_ranks: Term, row_ranks: Term
) -> Term:
    """For ranks of shape `[n, k]`, the n sums of k weighted rows, as `[n, 1, c]`."""
    return g.MatMul(weights.take(weight_ranks.new_axis(1)), rows.take(row_ranks))


def _groups_of_cells(lengths: Array, c: int) -> Iterator[tuple[Array, int]]:
    """Yield cells that have about as many points, and the length to which they are padded."""
    # Round up to three significant bits: few distinct lengths, each less than a quarter too long.
    step = 2 ** np.maximum(np.log2(lengths).astype(int) - 2, 0)
    padded = (lengths + step - 1) // step * step
    for length in np.unique(padded):
        alike = np.flatnonzero(padded == length)
        pieces = min(len(alike), math.ceil(len(alike) * length * c / _GROUP_ELEMENTS))
        for group in np.array_split(alike, pieces):
            yield group, length


def _with_constant_ranks(
    g: Trace,
    weights: Term,
    rows: Term,
    weight_ranks: Array,
    row_ranks: Array,
    targets: Array,
    count: int,
    c: int,
) -> Term:
    """Cells with about as many points share a MatMul, and a Gather puts the sums in place."""
    order = np.argsort(targets, kind="stable")
    cells, starts, lengths = np.unique(targets[order], return_index=True, return_counts=True)
    sums = [rows.cut(0, 1).new_axis(0)]  # sum 0 is zero, and serves the cells without points
    sum_of_cell = np.zeros(count, np.int32)
    sum_count = 1
    for group, length in _groups_of_cells(lengths, c):
        real = np.arange(length) < lengths[group, None]
        points = order[np.where(real, starts[group, None] + np.arange(length), 0)]
        group_weights = np.where(real, weight_ranks[points] + 1, 0).astype(np.int32)
        group_rows = np.where(real, row_ranks[points] + 1, 0).astype(np.int32)
        sums.append(_weighted_sums(g, weights, rows, g.term(group_weights), g.term(group_rows)))
        sum_of_cell[cells[group]] = sum_count + np.arange(len(group))
        sum_count += len(group)
    return g.Concat(*sums, axis=0).take(sum_of_cell)


def _blocks_of_runs(g: Trace, cells: Term) -> tuple[Term, Term]:
    """Cut each run of equal `cells` into blocks. Returns each block's start, and its run's end."""
    previous = g.vector(-1, cells.cut(0, -1))
    run_starts = g.where_true(~cells.equals(previous))
    run_ends = g.vector(run_starts.cut(1), cells.size())
    blocks_in_run = (run_ends - run_starts + (_BLOCK - 1)) // _BLOCK
    run = g.segments(blocks_in_run, g.ReduceSum(blocks_in_run))
    first_block = g.CumSum(blocks_in_run, 0, exclusive=1)
    block_in_run = g.arange(run.size()) - first_block.take(run)
    return run_starts.take(run) + block_in_run * _BLOCK, run_ends.take(run)


def _with_any_ranks(
    g: Trace,
    weights: Term,
    rows: Term,
    weight_ranks: Term,
    row_ranks: Term,
    targets: Term,
    count: Term,
) -> Term:
    """Sort the points by cell, sum each cell's points in blocks, and scatter only the blocks."""
    # Point 0 is padding. It also keeps every tensor below from being empty.
    targets = g.vector(0, targets)
    weight_ranks = g.vector(0, weight_ranks + 1)
    row_ranks = g.vector(0, row_ranks + 1)
    total = targets.size()
    cells, order = g.TopK(targets, total, largest=0, outputs=2)

    starts, ends = _blocks_of_runs(g, cells)
    positions = starts.new_axis(1) + np.arange(_BLOCK)
    real = positions < ends.new_axis(1)
    points = g.vector(order, 0).take(g.Where(real, positions, total))
    sums = _weighted_sums(g, weights, rows, weight_ranks.take(points), row_ranks.take(points))
    sums = g.Squeeze(sums, [1])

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
    """`out[targets[i]] += weights[weight_ranks[i]] * source[row_ranks[i]]`, for a 2-D source.

    The result has `count` rows, or one if that is 0, and the caller must reshape it.
    """
    weights = g.Concat([0.0], weights.reshape(-1), axis=0)
    rows = g.Concat(g.full([1, source.size(1)], 0.0), source, axis=0)
    all_ranks = (weight_ranks, row_ranks, targets)
    fixed = [ranks.constant for ranks in all_ranks if ranks.constant is not None]
    if len(fixed) == 3 and isinstance(count, int) and c:
        return _with_constant_ranks(g, weights, rows, fixed[0], fixed[1], fixed[2], count, c)
    weight_ranks, row_ranks, targets = (ranks.to(np.int64) for ranks in all_ranks)
    rows_out = g.Max(g.vector(count), [1])
    return _with_any_ranks(g, weights, rows, weight_ranks, row_ranks, targets, rows_out)


def check(checks: RunChecks) -> None:
    sizes, elements = checks.sizes, checks.elements("feat")
    if "depth" in checks.inputs:
        checks.indexes("ranks_depth", checks.elements("depth"), "elements of 'depth'")
        channels = sizes["c"]
        rows = elements // channels if known(channels) else checks.g.vector(elements) // channels
        checks.indexes("ranks_feat", rows, "rows of 'feat'")
    else:
        has_all_rows = checks.equal(elements, sizes["P"] * sizes["c"])
        checks.require(has_all_rows, "without depth, input 'feat' needs a row for each rank")
    cells = sizes["b"] * sizes["d"] * sizes["h"] * sizes["w"]
    checks.indexes("ranks_bev", cells, "cells of the grid")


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
    if depth is None:  # the same as a depth of one, with each point reading its own row
        depth = g.term([1.0])
        if ranks_bev.constant is None:
            ranks_feat = g.arange(ranks_bev.size())
            ranks_depth = ranks_feat * 0
        else:
            ranks_feat = g.term(np.arange(len(ranks_bev.constant)))
            ranks_depth = g.term(np.zeros_like(ranks_bev.constant))
    rows = feat.reshape(-1, c)
    sums = scatter_rows(g, depth, rows, ranks_depth, ranks_feat, ranks_bev, b * d * h * w, c)
    return [sums.reshape(b, d, h, w, c)]
