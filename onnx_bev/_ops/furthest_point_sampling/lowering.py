"""The plain algorithm, as a Loop."""

from __future__ import annotations

import numpy as np

from onnx_bev._tracing import Term, Trace


def build(g: Trace, point_xyz: Term, nearest_temp: Term | None, *, num_points: int) -> list[Term]:
    planes = [point_xyz.take(axis, axis=1) for axis in range(3)]

    def body(step: Term, taken: Term, nearest: Term) -> list[Term]:
        dx, dy, dz = (plane - g.GatherElements(plane, taken, axis=1) for plane in planes)
        nearest = g.Min(nearest, (dx * dx + dy * dy) + dz * dz)
        return [g.ArgMax(nearest, axis=1), nearest, taken]

    first = g.full([point_xyz.size(), 1], 0)
    nearest = nearest_temp or g.full([g.Shape(planes[0])], 1e10)
    *_, index = g.loop(num_points, body, [(first, np.int64, 2), (nearest, np.float32, 2)], [(np.int64, 2)])
    return [g.Transpose(index.reshape(num_points, point_xyz.size())).to(np.int32)]
