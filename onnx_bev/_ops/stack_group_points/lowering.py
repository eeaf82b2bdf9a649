"""Gather."""

from __future__ import annotations

from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Term, Trace


def _item_of_ball(g: Trace, indices: Term, index_counts: Term) -> Term:
    """Each ball's frame, counted from 1."""
    return g.segments(g.vector(0, index_counts), indices.size())


def _is_empty(indices: Term) -> Term:
    return indices.cut(0, 1, axis=1).equals(-1)


def gathered(
    g: Trace, features: Term, feature_counts: Term, indices: Term, index_counts: Term
) -> Term:
    """The result with its channels last: `[M, S, C]`."""
    # Row 0 is zeros, and serves the empty balls. It counts as an item of its own, with no balls.
    rows = g.Concat(g.full([1, features.size(1)], 0.0), features, axis=0)
    item_starts = g.CumSum(g.vector(1, feature_counts), 0, exclusive=1)
    first_rows = item_starts.take(_item_of_ball(g, indices, index_counts)).new_axis(1)
    return rows.take(g.Where(_is_empty(indices), 0, indices + first_rows))


def check(checks: RunChecks) -> None:
    checks.counts("features_batch_cnt", "N", "rows of 'features'")
    checks.counts("indices_batch_cnt", "M", "rows of 'indices'")
    if all(term.constant is not None for name, term in checks.inputs.items() if name != "features"):
        return  # the indices were checked when the model was read
    g, indices = checks.g, checks.inputs["indices"]
    item_of_ball = _item_of_ball(g, indices, checks.passed(checks.inputs["indices_batch_cnt"]))
    rows = g.vector(0, checks.inputs["features_batch_cnt"]).take(item_of_ball).new_axis(1)
    is_outside = (indices < 0) | (indices >= rows)
    checks.refuse(
        is_outside & ~_is_empty(indices), "input 'indices' must index the rows of its frame"
    )


def build(g: Trace, *inputs: Term) -> list[Term]:
    return [gathered(g, *inputs).transpose(0, 2, 1)]
