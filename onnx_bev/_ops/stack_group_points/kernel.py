"""Gathering each ball's features."""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._opdef import Array


@kernel
def _group(
    features: Array, first_rows: Array, indices: Array, y: Array, start: int, stop: int
) -> None:
    """Fill balls [start, stop) of `y`. `first_rows` has the first row of each ball's item."""
    _, channels, samples = y.shape
    for ball in range(np.uint64(start), np.uint64(stop)):
        empty = indices[ball, 0] == -1
        first_row = first_rows[ball]
        # With the channel outside, writes are in order. The ball's few rows stay in the cache.
        for channel in range(channels):
            for sample in range(samples):
                row = np.uint64(first_row + indices[ball, sample])
                y[ball, channel, sample] = np.float32(0) if empty else features[row, channel]


def run(
    ctx: Context, features: Array, feature_counts: Array, indices: Array, index_counts: Array
) -> tuple[Array]:
    y = ctx.buffer("y", (len(indices), features.shape[1], indices.shape[1]))
    if y.size:
        item_starts = feature_counts.cumsum(dtype=np.int64) - feature_counts
        first_rows = np.repeat(item_starts, index_counts)
        ctx.split(len(y), y.size / 2, _group, features, first_rows, indices, y)
    return (y,)
