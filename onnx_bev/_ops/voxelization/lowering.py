"""Unique, and a Loop with one step for each place in a voxel.

Unique numbers the cells by first appearance, and a step takes every voxel's next point.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Carried, Stacked, Term, Trace


def _grid(g: Trace, voxel_size: Term, coors_range: Term) -> Term:
    return g.Round((coors_range.cut(3) - coors_range.cut(0, 3)).divided_by(voxel_size))


def _cells(g: Trace, xyz: Term, voxel_size: Term, coors_range: Term) -> Term:
    """Each point's cell as three floats, which are all -1 for a point off the grid."""
    grid = _grid(g, voxel_size, coors_range)
    scaled = (xyz - coors_range.cut(0, 3)).divided_by(voxel_size)
    inside_along = ((scaled >= 0.0) & (scaled < grid)).to(np.int32)
    inside = g.ReduceMin(inside_along, [1]).to(bool)
    return g.Floor(g.Where(inside, g.Abs(scaled), -1.0))  # Abs makes -0.0 the same cell as 0.0


def _members(g: Trace, voxel_of_point: Term, max_points: int, voxels: int) -> Term:
    """`[voxels, max_points]`: each voxel's first points, and then the number of points."""
    nobody = voxel_of_point.size()

    def take_next(step: Term, waiting: Term) -> list[Term]:
        unfilled = g.full([voxels], nobody)
        taken = g.ScatterElements(unfilled, voxel_of_point, waiting, reduction="min")
        was_taken = taken.take(voxel_of_point).equals(waiting)
        return [g.Where(was_taken, nobody, waiting), taken]

    everybody = Carried(g.arange(nobody), np.int64, 1)
    _, members = g.loop(max_points, take_next, [everybody], [Stacked(np.int64, 1)])
    return g.Transpose(members.reshape(max_points, voxels))


def check(checks: RunChecks) -> None:
    checks.require(checks.sizes["C"] >= 3, "input 'points' must have at least 3 columns")
    size, bounds = checks.inputs["voxel_size"], checks.inputs["coors_range"]
    if size.constant is None or bounds.constant is None:
        size, bounds = checks.passed(size), checks.passed(bounds)
        grid = _grid(checks.g, size, bounds)
        is_sound = (size > 0.0) & (grid >= 1.0) & (grid < 2.0**31)
        checks.refuse(~is_sound, "inputs 'voxel_size' and 'coors_range' make no grid")


def build(
    g: Trace,
    points: Term,
    voxel_size: Term,
    coors_range: Term,
    *,
    max_points: int,
    max_voxels: int,
    deterministic: int,
) -> list[Term]:
    columns = points.size(1)
    # With a first point off the grid, voxel 0 collects all dropped points. The real ones follow.
    points = g.Concat(g.full([1, columns], np.nan), points, axis=0)
    cells = _cells(g, points.cut(0, 3, axis=1), voxel_size, coors_range)
    found, _, voxel_of_point, _ = g.Unique(cells, axis=0, sorted=0, outputs=4)
    voxel_of_point = g.Where(voxel_of_point > max_voxels, 0, voxel_of_point)
    members = _members(g, voxel_of_point, max_points, max_voxels + 1).cut(1)

    points_then_zeros = g.Concat(points, g.full([1, columns], 0.0), axis=0)
    coors = g.Concat(found.take([2, 1, 0], axis=1), g.full([max_voxels, 3], 0.0), axis=0)
    is_real = members < points.size()
    return [
        points_then_zeros.take(members),
        coors.cut(1, max_voxels + 1).to(np.int32),
        g.ReduceSum(is_real.to(np.int32), [1], keepdims=0),
        g.Min(found.size() - 1, max_voxels).to(np.int32),
    ]
