"""A Loop over the frames, around a Loop with one step for each sample."""

from __future__ import annotations

import numpy as np

from onnx_bev._opdef import MAX_ELEMENTS
from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._ops.furthest_point_sampling import lowering as one_size
from onnx_bev._tracing import Carried, Term, Trace


def check(checks: RunChecks) -> None:
    checks.counts("xyz_batch_cnt", "N", "points")
    points, samples = (checks.inputs[name] for name in ("xyz_batch_cnt", "sample_batch_cnt"))
    samples = checks.passed(samples)
    checks.refuse(samples < 0, "input 'sample_batch_cnt' must not be negative")
    checks.refuse(
        (samples > 0) & points.equals(0), "input 'sample_batch_cnt' samples an empty frame"
    )
    total = checks.g.ReduceSum(checks.g.vector(0, samples).to(np.float32))
    checks.require(total < float(MAX_ELEMENTS), "output 'index' exceeds 2^31 elements")
    checks.finite("xyz")


def build(g: Trace, xyz: Term, point_counts: Term, sample_counts: Term) -> list[Term]:
    point_starts = g.CumSum(g.vector(0, point_counts), 0)

    # So that the inner Loop always runs, a frame without samples takes one and drops it. If that
    # frame is empty, it borrows the next point, and after the last there is a spare one.
    xyz = g.Concat(xyz, g.full([3, 1], 0.0), axis=1)

    def body(step: Term, index: Term) -> list[Term]:
        frame = step.reshape(1)
        first, samples = point_starts.take(frame), sample_counts.take(frame)
        points = xyz.cut(first, first + g.Max(point_counts.take(frame), [1]), axis=1)
        (local,) = one_size.build(g, points.new_axis(0), None, num_points=g.Max(samples, [1]))
        longer = g.Concat(index, local.reshape(-1) + first.to(np.int32), axis=0)
        return [longer.cut(0, index.size() + samples)]

    # OpenVINO takes no empty tensor, so the list starts with an element that is then cut off.
    start = Carried(g.term(np.zeros(1, np.int32)), np.int32, 1)
    (index,) = g.loop(point_counts.size(), body, [start])
    return [index.cut(1)]
