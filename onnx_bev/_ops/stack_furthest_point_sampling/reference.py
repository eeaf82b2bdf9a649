from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._ops.furthest_point_sampling import reference as one_size


def run(xyz: Array, point_counts: Array, sample_counts: Array) -> tuple[Array]:
    index: list[int] = []
    for end, points, samples in zip(
        np.cumsum(point_counts), point_counts, sample_counts, strict=True
    ):
        (taken,) = one_size.run(xyz[None, :, end - points : end], None, num_points=samples)
        index.extend(taken[0] + end - points)
    return (np.array(index, np.int32),)
