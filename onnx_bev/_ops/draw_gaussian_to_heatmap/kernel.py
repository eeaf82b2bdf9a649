"""Drawing the heatmap.

A Gaussian is the product of a row and a column, so a window needs only its edges' exponentials.
"""

from __future__ import annotations

import math

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._opdef import Array


@helper
def _draw_box(heatmap: Array, plane: int, x: int, y: int, radius: int, profile: Array) -> None:
    """Draw one Gaussian. `profile` is scratch of the map's width."""
    _, height, width = heatmap.shape
    # numba adds int32 values in int64, so a huge radius cannot overflow.
    left, right = max(x - radius, 0), min(x + radius + 1, width)
    top, bottom = max(y - radius, 0), min(y + radius + 1, height)
    if left >= right or top >= bottom:
        return
    falloff = -18.0 / (2.0 * radius + 1.0) ** 2  # -1 / (2 * s * s), with s = (2 * radius + 1) / 6
    for i in range(right - left):
        profile[i] = math.exp(float(left + i - x) ** 2 * falloff)
    for row in range(top, bottom):
        peak = np.float32(math.exp(float(row - y) ** 2 * falloff))
        line = heatmap[plane, row, left:right]
        for i in range(right - left):
            line[i] = max(line[i], peak * profile[i])


@kernel
def _draw(
    mask: Array, ids: Array, center_int: Array, radius: Array, heatmap: Array, low: int, high: int
) -> None:
    """Draw planes [low, high)."""
    cells = heatmap[low:high].reshape(-1)
    for cell in range(len(cells)):
        cells[cell] = 0
    profile = np.empty(heatmap.shape[2], np.float32)
    for box in range(len(radius)):
        plane = ids[box] - 1
        if mask[box] and low <= plane < high:
            _draw_box(heatmap, plane, center_int[0, box], center_int[1, box], radius[box], profile)


def run(
    ctx: Context,
    mask: Array,
    ids: Array,
    center_int: Array,
    radius: Array,
    *,
    num_classes: int,
    feature_map_size_x: int,
    feature_map_size_y: int,
) -> tuple[Array]:
    heatmap = ctx.buffer("heatmap", (num_classes, feature_map_size_y, feature_map_size_x))
    nanoseconds = heatmap.size / 8 + 300 * len(radius)
    ctx.split(num_classes, nanoseconds, _draw, mask, ids, center_int, radius, heatmap)
    return (heatmap,)
