"""A Loop with one step for each sample."""

from __future__ import annotations

from onnx_bev._ops.furthest_point_sampling.lowering import check_start, sample
from onnx_bev._tracing import Term, Trace

check = check_start


def build(g: Trace, points_dist: Term, nearest_temp: Term | None, *, num_points: int) -> list[Term]:
    batch, count = points_dist.size(), points_dist.size(1)
    items = g.arange(batch).new_axis(1)

    def lowered(nearest: Term, taken: Term) -> Term:
        row = g.GatherND(points_dist, g.Concat(items, taken, axis=1))
        return g.Where(row < nearest, row, nearest)  # Min would pass NaN on

    return [sample(g, batch, count, nearest_temp, num_points, lowered)]
