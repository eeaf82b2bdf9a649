"""What is replaced in OpenPCDet's vector pooling, which PV-RCNN++ uses.

Upstream guesses the size of its buffers, and returns a better guess for the next call. We need no
such buffers, so our guess is a constant.
"""

from __future__ import annotations

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev.torch._binding.apply import require
from onnx_bev.torch._functions.neighbours import frame_starts
from onnx_bev.torch._functions.vector_pool import stack_local_knn, vector_pool

_BALL = 1
"""The `neighbor_type` of a ball. Any other is a cube."""
_MEAN, _FIRST = 0, 1  # the values of `pooling_type`
_MOST_CANDIDATES = 1000
"""The length of a list in upstream's kernel."""


def _reduced(features: Tensor, channels: int, first: bool) -> Tensor:
    """Sum the groups of `channels`. With `first`, upstream's groups overwrite one another."""
    require("vector pooling", "support_features", features, "N", "C")
    if not torch.jit.is_tracing() and (channels < 1 or features.shape[1] % channels):
        raise InputError(
            f"vector pooling: the {features.shape[1]} channels of 'support_features' are no "
            f"multiple of 'num_c_out_each_grid', which is {channels}"
        )
    *others, last = features.split(channels, dim=1)
    if not first:
        return sum(others, last)
    # Upstream's gradient reaches the overwritten groups too. Each term here is 0.
    return sum((group - group.detach() for group in others if group.requires_grad), last)


def pool(
    xyz: Tensor,
    counts: Tensor,
    features: Tensor,
    centers: Tensor,
    center_counts: Tensor,
    cells_x: int,
    cells_y: int,
    cells_z: int,
    max_distance: float,
    channels: int,
    use_xyz: int,
    buffer_size: int = 100,
    nsample: int = -1,
    neighbor_type: int = 0,
    pooling_type: int = _MEAN,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`vector_pool_with_voxel_query_op`."""
    if pooling_type not in (_MEAN, _FIRST):
        raise InputError(f"vector pooling: 'pooling_type' is {pooling_type}, expected 0 or 1")
    pooled, offsets, point_counts = vector_pool(
        *(xyz, centers, counts, center_counts),
        _reduced(features, channels, pooling_type == _FIRST),
        grid=(cells_x, cells_y, cells_z),
        max_distance=max_distance,
        ball=neighbor_type == _BALL,
        sample_num=max(nsample, 0),
        first=pooling_type == _FIRST,
    )
    offsets = offsets if use_xyz else torch.zeros_like(offsets)
    return pooled.flatten(1), offsets.flatten(1), torch.ones(1, dtype=torch.int32), point_counts


def three_nn(
    xyz: Tensor,
    counts: Tensor,
    centers: Tensor,
    queries: Tensor,
    center_counts: Tensor,
    max_distance: float,
    nsample: int,
    neighbor_type: int,
    buffer_size: int,
    cells: int,
    distance_multiplier: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`three_nn_for_vector_pool_by_two_step`. Its indices count through all of `xyz`."""
    idx, dist2 = stack_local_knn(
        *(xyz, centers, counts, center_counts, queries),
        k=3,
        max_distance=max_distance * distance_multiplier,
        ball=neighbor_type == _BALL,
        max_candidates=min(nsample, _MOST_CANDIDATES) if nsample > 0 else _MOST_CANDIDATES,
    )
    # Places left over repeat the nearest, which is -1 and infinity if there is none.
    is_found = dist2 < torch.inf
    idx, dist2 = (torch.where(is_found, part, part[:, :, :1]) for part in (idx, dist2))
    starts = frame_starts(centers, center_counts, counts).int()
    idx = torch.where(idx < 0, idx, idx + starts[:, :, None])
    return dist2.sqrt().to(queries.dtype), idx, torch.tensor(1)
