from __future__ import annotations

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._spec import Array


@kernel
def _group(features: Array, first_rows: Array, indices: Array, y: Array, start: int, stop: int) -> None:
    _, channels, samples = y.shape
    for ball in range(np.uint64(start), np.uint64(stop)):
        empty, first_row = indices[ball, 0] == -1, first_rows[ball]
        for channel in range(channels):  # the ball's rows stay in the cache, and writes are in order
            for sample in range(samples):
                row = np.uint64(first_row + indices[ball, sample])
                y[ball, channel, sample] = np.float32(0) if empty else features[row, channel]


def run(ctx: Context, features: Array, feature_counts: Array, indices: Array, index_counts: Array) -> tuple[Array]:
    y = ctx.buffer("y", (len(indices), features.shape[1], indices.shape[1]))
    if y.size:
        first_rows = np.repeat(feature_counts.cumsum(dtype=np.int64) - feature_counts, index_counts)
        ctx.split(len(y), y.size / 2, _group, features, first_rows, indices, y)
    return (y,)
