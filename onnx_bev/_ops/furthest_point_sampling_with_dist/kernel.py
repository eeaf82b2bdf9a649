"""Furthest point sampling that reads one row of the table for each sample."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._opdef import Array

_DEFAULT_DISTANCE = 1e10
_INT32_MAX = 0x7FFFFFFF


@helper
def _ordered(distance: Any) -> Any:
    """An int32 that sorts like a float that is not NaN: its magnitude's bits, with its sign.

    LLVM vectorises a loop that seeks the greatest integer, but not one for the greatest float.
    """
    bits = np.float32(distance).view(np.int32)
    return np.int32(bits if bits >= 0 else -(bits & _INT32_MAX))


@helper
def _next_sample(table: Array, taken: Any, nearest: Array) -> Any:
    """Lower the distances for a new sample, and return the point that is now furthest."""
    greatest = np.int32(-_INT32_MAX)
    for point in range(len(nearest)):
        distance, least = table[taken, point], nearest[point]
        least = distance if distance < least else least  # NaN is never less
        nearest[point] = least
        greatest = max(greatest, _ordered(least))
    furthest = np.int32(_INT32_MAX)
    for point in range(len(nearest)):
        # All ones, which no index exceeds, for a point that is not among the furthest. A loop that
        # stops at the first match would not be vectorised.
        excluded = np.int32(_INT32_MAX * (_ordered(nearest[point]) != greatest))
        furthest = min(furthest, np.int32(point | excluded))
    return furthest


@kernel
def _sample(points_dist: Array, nearest: Array, index: Array, start: int, stop: int) -> None:
    """Fill rows [start, stop) of `index`."""
    for item in range(start, stop):
        table, distances = points_dist[item], nearest[item]
        index[item, 0] = 0
        for step in range(1, index.shape[1]):
            index[item, step] = _next_sample(table, np.uint32(index[item, step - 1]), distances)


def run(
    ctx: Context, points_dist: Array, nearest_temp: Array | None, *, num_points: int
) -> tuple[Array]:
    batch, count, _ = points_dist.shape
    index = np.empty((batch, num_points), np.int32)
    nearest = ctx.buffer("nearest", (batch, count))
    nearest[...] = _DEFAULT_DISTANCE if nearest_temp is None else nearest_temp
    ctx.split(batch, batch * num_points * count / 2, _sample, points_dist, nearest, index)
    return (index,)
