"""Sort the points by cell, then number the cells by their first points. No step depends on the grid's size."""

from __future__ import annotations

import numpy as np

from onnx_bev._tracing import Term, Trace


def build(
    g: Trace, points: Term, voxel_size: Term, coors_range: Term, *, max_points: int, max_voxels: int, deterministic: int
) -> list[Term]:
    least, columns = coors_range.cut(0, 3), points.size(1)
    grid = g.Round((coors_range.cut(3) - least) / voxel_size)
    # A last point, off the grid, keeps tensors from being empty; the row of zeros after it fills the gaps.
    points = g.Concat(points, g.full([1, columns], np.nan), g.full([1, columns], 0.0), axis=0)
    scaled = (points.cut(0, -1).cut(0, 3, axis=1) - least) / voxel_size
    inside = ((scaled >= 0.0) & (scaled < grid) & ~g.IsNaN(scaled)).to(np.int32)
    inside = g.ReduceMin(inside, [1]).to(bool)
    cells = g.Where(inside, scaled, -1.0).to(np.int32)
    total = cells.size()

    order = g.arange(total)
    for axis in range(3):  # TopK is stable, so three passes sort by cell and then by position
        order = order.take(g.TopK(cells.take(axis, axis=1).take(order), total, largest=0, outputs=2)[1])
    ordered = cells.take(order)
    before = g.Concat(np.full((1, 3), -2, np.int32), ordered.cut(0, -1), axis=0)
    starts = g.NonZero(g.ReduceMax((~ordered.equals(before)).to(np.int32), [1], keepdims=0)).reshape(-1)
    lengths = g.vector(starts.cut(1), total) - starts

    # The first run holds the points off the grid. It ranks last, and stands in for the unused voxels.
    runs = starts.size()
    ranking = g.TopK(g.vector(total, order.take(starts).cut(1)), runs, largest=0, outputs=2)[1]
    ranking = g.vector(ranking, g.full([max_voxels], 0)).cut(0, max_voxels)
    first, held = starts.take(ranking), g.Min(g.vector(0, lengths.cut(1)).take(ranking), max_points)
    slots = g.Range(0, max_points, 1)
    members = g.vector(order, total).take(g.Where(slots < held.new_axis(1), first.new_axis(1) + slots, total))
    return [
        points.take(members),
        g.Max(ordered.take(first).take([2, 1, 0], axis=1), np.int32(0)),
        held.to(np.int32),
        g.Min(runs - 1, max_voxels).to(np.int32),
    ]
