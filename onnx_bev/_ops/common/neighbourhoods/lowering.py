"""Which of the pairs that `strips` proposes are candidates."""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.strips import Pairs
from onnx_bev._tracing import Term, Trace

SLACK = 1.001
"""Widens the reach, since an offset just past `max_distance` may be rounded to it."""


def are_candidates(g: Trace, pairs: Pairs, max_distance: float, ball: int) -> Term:
    """`[centres, points]`."""
    radius = np.float32(max_distance)
    if ball:
        return (pairs.squared_distances() <= radius * radius) & pairs.same_frame
    along_x, along_y, along_z = (g.Abs(offset) <= radius for offset in pairs.offsets)
    return along_x & along_y & along_z & pairs.same_frame
