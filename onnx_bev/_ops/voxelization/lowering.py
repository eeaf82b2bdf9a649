"""Unique numbers the cells by first appearance; each step of a Loop then takes every voxel's next point."""

from __future__ import annotations

import numpy as np

from onnx_bev._tracing import Term, Trace


def build(
    g: Trace, points: Term, voxel_size: Term, coors_range: Term, *, max_points: int, max_voxels: int, deterministic: int
) -> list[Term]:
    least, columns = coors_range.cut(0, 3), points.size(1)
    grid = g.Round((coors_range.cut(3) - least) / voxel_size)
    # A first point off the grid makes 0 the number of all dropped points; a last row of zeros fills the gaps.
    points = g.Concat(g.full([1, columns], np.nan), points, g.full([1, columns], 0.0), axis=0)
    scaled = (points.cut(0, -1).cut(0, 3, axis=1) - least) / voxel_size
    inside = ((scaled >= 0.0) & (scaled < grid)).to(np.int32)
    cells = g.Floor(g.Where(g.ReduceMin(inside, [1]).to(bool), g.Abs(scaled), -1.0))
    found, _, voxels, _ = g.Unique(cells, axis=0, sorted=0, outputs=4)
    voxels, none = g.Where(voxels > max_voxels, 0, voxels), cells.size()

    def body(step: Term, waiting: Term) -> list[Term]:
        taken = g.ScatterElements(g.full([max_voxels + 1], none), voxels, waiting, reduction="min")
        return [g.Where(taken.take(voxels).equals(waiting), none, waiting), taken]

    _, members = g.loop(max_points, body, [(g.arange(none), np.int64, 1)], [(np.int64, 1)])
    members = g.Transpose(members.reshape(max_points, max_voxels + 1)).cut(1)
    coors = g.Concat(found.take([2, 1, 0], axis=1), g.full([max_voxels, 3], 0.0), axis=0)
    return [
        points.take(members),
        coors.cut(1, max_voxels + 1).to(np.int32),
        g.ReduceSum((members < none).to(np.int32), [1], keepdims=0),
        g.Min(found.size() - 1, max_voxels).to(np.int32),
    ]
