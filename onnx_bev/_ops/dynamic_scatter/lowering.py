"""A Loop of sorts, and ScatterElements with an int64 index for each element of `feats`.

Unique could number the rows of `coors`, but in OpenVINO its time grows with the square of the
points. One key for a whole row could pass 2^31, where OpenVINO's integers end. So this is a radix
sort, from the last column to the first, whose digits are as large as a key has room for.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._ops.dynamic_scatter.spec import MOST_COORDINATES
from onnx_bev._tracing import Carried, Term, Trace


def _ranks(g: Trace, keys: Term) -> Term:
    """Each key's place among the distinct ones: 7, 3, 7, 9 gives 1, 0, 1, 2."""
    in_order, positions = g.TopK(keys, keys.size(), largest=0, outputs=2)
    is_new = in_order > g.vector(in_order.cut(0, 1), in_order).cut(0, -1)
    return g.ScatterElements(keys, positions, g.CumSum(is_new.to(np.int64), 0))


def _row_ranks(g: Trace, rows: Term, tie_breaker: Term) -> Term:
    """`_ranks` of rows that are not negative. The tie-breaker is below the number of rows."""
    count, columns = rows.size(0).reshape(), rows.size(1).reshape()
    base = g.term(2**31 - 1) // count

    def by_next_digit(step: Term, rest: Term, ranks: Term) -> list[Term]:
        higher = rest // base
        digit = rest - higher * base
        return [g.ReduceMax(higher, keepdims=0) > 0, higher, _ranks(g, digit * count + ranks)]

    def by_next_column(step: Term, ranks: Term) -> list[Term]:
        column = rows.take(columns - 1 - step, axis=1)
        start = [Carried(column, np.int64, 1), Carried(ranks, np.int64, 1)]
        return g.loop(31, by_next_digit, start, stops_early=True)[1:]

    return g.loop(columns, by_next_column, [Carried(tie_breaker, np.int64, 1)])[0]


def _voxels(g: Trace, coors: Term) -> tuple[Term, Term]:
    """The coordinates after one more dropped point, and each point's voxel."""
    if coors.constant is not None:  # OpenVINO fails to fold a Loop of constants
        rows = np.pad(coors.constant.astype(np.int64), ((1, 0), (0, 0)), constant_values=-1)
        rows[(rows < 0).any(axis=1)] = -1
        return g.term(rows), g.term(np.unique(rows, axis=0, return_inverse=True)[1].ravel())
    coors = g.Concat(g.full([1, coors.size(1)], -1), coors.to(np.int64), axis=0)
    is_kept = g.ReduceMin((coors >= 0).to(np.int64), [1], keepdims=0)
    # Dropped points get a row of 0 and win its tie, so they sort first.
    return coors, _row_ranks(g, coors * is_kept.new_axis(1), is_kept)


def check(checks: RunChecks) -> None:
    columns = checks.sizes["K"]
    message = f"input 'coors' must have from 1 to {MOST_COORDINATES} columns"
    checks.require((columns >= 1) & (columns <= MOST_COORDINATES), message)


def build(g: Trace, feats: Term, coors: Term, *, reduce_type: str) -> list[Term]:
    # One more dropped point makes sure that voxel 0 is always theirs, and no tensor is empty.
    channels = feats.size(1)
    feats = g.Concat(g.full([1, channels], 0.0), feats, axis=0)
    coors, voxel_of_point = _voxels(g, coors)

    per_voxel = g.full([g.ReduceMax(voxel_of_point) + 1], 0)
    ones, points = g.Expand(1, coors.size()), g.arange(coors.size())
    counts = g.ScatterElements(per_voxel, voxel_of_point, ones, reduction="add")
    voxel_coors = coors.take(g.ScatterElements(per_voxel, voxel_of_point, points))  # any will do

    places = g.Expand(voxel_of_point.new_axis(1), g.Shape(feats))
    if reduce_type == "max":
        lowest = g.full([counts.size(), channels], -np.inf)
        numbers = g.Where(g.IsNaN(feats), -np.inf, feats)
        reduced = g.ScatterElements(lowest, places, numbers, reduction="max")
    else:
        zeros = g.full([counts.size(), channels], 0.0)
        reduced = g.ScatterElements(zeros, places, feats, reduction="add")
    if reduce_type == "mean":
        reduced = reduced / counts.to(np.float32).new_axis(1)

    integers = (voxel_coors, voxel_of_point - 1, counts)
    return [reduced.cut(1), *(result.cut(1).to(np.int32) for result in integers)]
