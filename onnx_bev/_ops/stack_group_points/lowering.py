"""Gather."""

from __future__ import annotations

from onnx_bev._tracing import Term, Trace


def gathered(
    g: Trace, features: Term, feature_counts: Term, indices: Term, index_counts: Term
) -> Term:
    """The result with its channels last: `[M, S, C]`."""
    # Row 0 is zeros, and serves the empty balls. It counts as an item of its own, with no balls.
    rows = g.Concat(g.full([1, features.size(1)], 0.0), features, axis=0)
    item_starts = g.CumSum(g.vector(1, feature_counts), 0, exclusive=1)
    item_of_ball = g.segments(g.vector(0, index_counts), indices.size())
    first_rows = item_starts.take(item_of_ball).new_axis(1)

    empty = indices.cut(0, 1, axis=1).equals(-1)
    positions = g.Where(empty, 0, g.unwrapped(indices) + first_rows)
    return rows.take(positions)


def build(g: Trace, *inputs: Term) -> list[Term]:
    return [gathered(g, *inputs).transpose(0, 2, 1)]
