"""MMCV's and spconv's kernels round a range of n.5 voxels up, and the operator to an even number.

Saved nodes keep their meaning. So the functions that follow those kernels widen such a range.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_bev._opdef import Array


def widened_ends(voxel_size: Any, coors_range: Any) -> Any:
    """The greatest x, y and z, with a last half voxel made whole. For float32 arrays or tensors."""
    least, greatest = coors_range[:3], coors_range[3:]
    ends_in_half = ((greatest - least) / voxel_size) % 1 == 0.5
    return greatest + ends_in_half * voxel_size / 2


@np.errstate(all="ignore")
def widened_range(voxel_size: Array, coors_range: Array) -> Array:
    """The whole range. Arrays of a wrong shape are left for the operator to refuse by name."""
    if (voxel_size.shape, coors_range.shape) != ((3,), (6,)):
        return coors_range
    return np.concatenate(
        [coors_range[:3], widened_ends(voxel_size, coors_range)], dtype=np.float32
    )
