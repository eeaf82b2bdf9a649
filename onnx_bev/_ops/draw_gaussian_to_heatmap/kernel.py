"""A Gaussian is the product of a row and a column, so a window needs only its two edges' exponentials."""

from __future__ import annotations

import math

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._spec import Array


@kernel
def _draw(mask: Array, ids: Array, center_int: Array, radius: Array, heatmap: Array, low: int, high: int) -> None:
    """Draw planes [low, high)."""
    _, height, width = heatmap.shape
    profile = np.empty(width, np.float32)
    planes = heatmap[low:high].reshape(-1)
    for cell in range(len(planes)):
        planes[cell] = 0
    for box in range(len(radius)):
        if not (mask[box] and low < ids[box] <= high):
            continue
        x, y, r = center_int[0, box], center_int[1, box], radius[box]  # numba does their arithmetic in int64
        left, right, top, bottom = max(x - r, 0), min(x + r + 1, width), max(y - r, 0), min(y + r + 1, height)
        if left >= right or top >= bottom:
            continue
        falloff = -18.0 / (2.0 * r + 1.0) ** 2
        for i in range(right - left):
            profile[i] = math.exp(float(left + i - x) ** 2 * falloff)
        for row in range(top, bottom):
            peak = np.float32(math.exp(float(row - y) ** 2 * falloff))
            line = heatmap[ids[box] - 1, row, left:right]
            for i in range(right - left):
                line[i] = max(line[i], peak * profile[i])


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
    ctx.split(num_classes, heatmap.size / 8 + 300 * len(radius), _draw, mask, ids, center_int, radius, heatmap)
    return (heatmap,)
