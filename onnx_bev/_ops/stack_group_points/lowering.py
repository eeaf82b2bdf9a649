from __future__ import annotations

from onnx_bev._tracing import Term, Trace


def build(g: Trace, features: Term, feature_counts: Term, indices: Term, index_counts: Term) -> list[Term]:
    items = g.segments(g.vector(0, index_counts), indices.size())
    first_rows = g.CumSum(g.vector(1, feature_counts), 0, exclusive=1).take(items).new_axis(1)
    rows = g.Concat(g.full([1, features.size(1)], 0.0), features, axis=0)  # row 0 serves the empty balls
    positions = g.Where(indices.cut(0, 1, axis=1).equals(-1), 0, g.unwrapped(indices) + first_rows)
    return [g.Transpose(rows.take(positions), perm=[0, 2, 1])]
