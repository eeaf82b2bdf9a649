"""FurthestPointSampling's kernel, with a frame for each thread."""

from __future__ import annotations

import itertools

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._opdef import Array
from onnx_bev._ops.furthest_point_sampling import kernel as one_size


def run(ctx: Context, xyz: Array, point_counts: Array, sample_counts: Array) -> tuple[Array]:
    point_starts = [0, *itertools.accumulate(point_counts.tolist())]
    sample_starts = [0, *itertools.accumulate(sample_counts.tolist())]
    index = np.empty(sample_starts[-1], np.int32)

    def sample(start: int, stop: int) -> None:
        for frame in range(start, stop):
            first, end = point_starts[frame : frame + 2]
            taken = index[sample_starts[frame] : sample_starts[frame + 1]]
            if len(taken):
                points = np.ascontiguousarray(xyz[None, :, first:end])
                (local,) = one_size.run(ctx, points, None, num_points=len(taken))
                taken[:] = local[0] + first

    # Frames differ much in size, so small parts let a thread that is done take another.
    ctx.split(len(point_counts), 50 * xyz.shape[1] + 300 * len(index), sample, per_thread=8)
    return (index,)
