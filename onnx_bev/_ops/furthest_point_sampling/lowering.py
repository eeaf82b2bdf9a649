"""A Loop with one step for each sample."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Carried, Stacked, Term, Trace


def sample(
    g: Trace,
    batch: Term,
    count: Term,
    nearest_temp: Term | None,
    num_points: int | Term,
    lowered: Callable[[Term, Term], Term],
) -> Term:
    """The indices. `lowered(nearest, taken)` gives the distances after the samples `[B, 1]`."""

    def body(step: Term, taken: Term, nearest: Term) -> list[Term]:
        nearest = lowered(nearest, taken)
        return [g.ArgMax(nearest, axis=1), nearest, taken]

    if nearest_temp is None:
        nearest_temp = g.full([batch, count], 1e10)
    carried = [Carried(g.full([batch, 1], 0), np.int64, 2), Carried(nearest_temp, np.float32, 2)]
    *_, index = g.loop(num_points, body, carried, [Stacked(np.int64, 2)])
    return g.Transpose(index.reshape(num_points, batch)).to(np.int32)


def check_start(checks: RunChecks) -> None:
    checks.require(checks.sizes["N"] >= 1, "there is no point to start from")
    if "nearest_temp" in checks.inputs:
        is_distance = checks.inputs["nearest_temp"] >= 0.0
        checks.refuse(~is_distance, "input 'nearest_temp' must not be negative or NaN")


def check(checks: RunChecks) -> None:
    check_start(checks)
    checks.finite("point_xyz")


def build(
    g: Trace, point_xyz: Term, nearest_temp: Term | None, *, num_points: int | Term
) -> list[Term]:
    planes = [point_xyz.take(axis, axis=1) for axis in range(3)]

    def lowered(nearest: Term, taken: Term) -> Term:
        dx, dy, dz = (plane - g.GatherElements(plane, taken, axis=1) for plane in planes)
        return g.Min(nearest, (dx * dx + dy * dy) + dz * dz)

    return [sample(g, point_xyz.size(), point_xyz.size(2), nearest_temp, num_points, lowered)]
