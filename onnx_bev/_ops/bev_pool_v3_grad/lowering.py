"""A sort, MatMul on blocks and ScatterElements. Memory grows with points x channels."""

from __future__ import annotations

from onnx_bev._ops.bev_pool_v3 import lowering as pooling
from onnx_bev._tracing import Term, Trace

check = pooling.check


def build(
    g: Trace,
    grad_out: Term,
    depth: Term | None,
    feat: Term,
    ranks_depth: Term,
    ranks_feat: Term,
    ranks_bev: Term,
    **_: int,
) -> list[Term | None]:
    cells, rows = g.Flatten(grad_out, axis=-1), g.Flatten(feat, axis=-1)
    point_grads = cells.take(ranks_bev)
    if depth is None:
        return [None, point_grads.reshape(g.Shape(feat))]

    dots = g.ReduceSum(point_grads * rows.take(ranks_feat), [1], keepdims=0)
    zeros = g.full([depth.reshape(-1).size()], 0.0)
    grad_depth = g.ScatterElements(zeros, ranks_depth, dots, reduction="add")
    # The gradient of `feat` is pooling with the cells and the rows swapped.
    grad_feat = pooling.scatter_rows(
        g, depth, cells, ranks_depth, ranks_bev, ranks_feat, rows.size()
    )
    grad_feat = grad_feat.cut(0, rows.size())
    return [grad_depth.reshape(g.Shape(depth)), grad_feat.reshape(g.Shape(feat))]
