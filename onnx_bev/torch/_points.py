"""Point-cloud operators, as MMCV calls them."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._ops.furthest_point_sampling.spec import FURTHEST_POINT_SAMPLING
from onnx_bev._ops.stack_ball_query.spec import STACK_BALL_QUERY
from onnx_bev._ops.stack_group_points.spec import STACK_GROUP_POINTS
from onnx_bev._ops.voxelization.spec import VOXELIZATION
from onnx_bev.torch._apply import apply, require
from onnx_bev.torch._library import differentiable


def _equal_counts(batch: Tensor) -> Tensor:
    """The counts that stack `[B, n, ...]`, computed so that a trace keeps n dynamic."""
    return torch.ones_like(batch[:, :, 0], dtype=torch.int64).sum(1)


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """MMCV's `ball_query`: the first `sample_num` points within `max_radius` of each centre, as int32.

    With counts, `xyz` is `[N, 3]`, `center_xyz` `[M, 3]` and the result `[M, sample_num]`; an empty ball starts
    with -1 and, as upstream, `min_radius` has no effect. Without, all three have a leading batch axis, an
    empty ball is all zeros, and `min_radius` must be 0.
    """
    if xyz_batch_cnt is None and center_xyz_batch_cnt is None:
        require("ball_query without counts", "xyz", xyz, "B", "N", 3)
        require("ball_query without counts", "center_xyz", center_xyz, "B", "M", 3)
        if min_radius != 0:
            raise InputError(
                f"ball_query without counts: 'min_radius' is {min_radius}, but only 0 is supported"
            )
        counts = _equal_counts(xyz), _equal_counts(center_xyz)
        idx = ball_query(
            0, max_radius, sample_num, xyz.flatten(0, 1), center_xyz.flatten(0, 1), *counts
        )
        # With a batch axis in front, M = 0 also survives ONNX's Reshape, where 0 means "as before".
        return torch.where(idx < 0, 0, idx)[None].reshape(
            center_xyz.shape[0], center_xyz.shape[1], sample_num
        )
    require("ball_query", "xyz", xyz, "N", 3)
    inputs = (xyz.t(), center_xyz, xyz_batch_cnt, center_xyz_batch_cnt)
    return apply(STACK_BALL_QUERY, *inputs, max_radius=max_radius, sample_num=sample_num)


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    """MMCV's `furthest_point_sample`: int32 indices `[B, num_points]` of far-apart `points_xyz` `[B, N, 3]`."""
    require("furthest_point_sample", "points_xyz", points_xyz, "B", "N", 3)
    return apply(FURTHEST_POINT_SAMPLING, points_xyz.transpose(1, 2), None, num_points=num_points)


def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    """MMCV's `grouping_operation`. Differentiable in `features`.

    With counts, `features` `[N, C]` and `indices` `[M, S]` give `[M, C, S]`, and a row of `indices` that starts
    with -1 gives zeros. Without, `[B, C, N]` and `[B, M, S]` give `[B, C, M, S]`.
    """
    if features_batch_cnt is None and indices_batch_cnt is None:
        require("grouping_operation without counts", "features", features, "B", "C", "N")
        require("grouping_operation without counts", "indices", indices, "B", "M", "S")
        rows = features.transpose(1, 2)
        y = grouping_operation(
            rows.flatten(0, 1), indices.flatten(0, 1), _equal_counts(rows), _equal_counts(indices)
        )
        y = y[None].reshape(indices.shape[0], indices.shape[1], features.shape[1], indices.shape[2])
        return y.transpose(1, 2).contiguous()
    return apply(STACK_GROUP_POINTS, features, features_batch_cnt, indices, indices_batch_cnt).to(
        features.dtype
    )


@differentiable(STACK_GROUP_POINTS)
def _backward(
    grad: Tensor, features: Tensor, feature_counts: Tensor, indices: Tensor, index_counts: Tensor
) -> dict[str, Tensor]:
    feature_counts, indices, index_counts = (
        t.to(grad.device) for t in (feature_counts, indices, index_counts)
    )
    items = torch.bucketize(
        torch.arange(len(indices), device=grad.device), index_counts.cumsum(0), right=True
    )
    rows = indices + (feature_counts.cumsum(0) - feature_counts)[items, None]
    rows = rows.masked_fill(
        indices[:, :1] == -1, len(features)
    )  # empty balls go to a row that is then cut off
    sums = grad.new_zeros((len(features) + 1, features.shape[1]), dtype=torch.float32)
    return {
        "features": sums.index_add(0, rows.flatten(), grad.transpose(1, 2).flatten(0, 1).float())[
            :-1
        ]
    }


def voxelization(
    points: Tensor,
    voxel_size: Sequence[float] | Tensor,
    coors_range: Sequence[float] | Tensor,
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """MMCV's hard `voxelization` of `points` `[N, C]`.

    Returns:
        For the V voxels found: `voxels` `[V, max_points, C]`, `coors` `[V, 3]` as z, y, x, and
        `num_points_per_voxel` `[V]`.
    """
    size, bounds = (
        values if isinstance(values, Tensor) else torch.tensor([float(value) for value in values])
        for values in (voxel_size, coors_range)
    )
    attrs = {"max_points": max_points, "max_voxels": max_voxels, "deterministic": deterministic}
    voxels, coors, counts, voxel_num = apply(VOXELIZATION, points.detach(), size, bounds, **attrs)
    if torch.jit.is_tracing():  # there `.item()` would be recorded as a constant
        found = voxel_num.long()[0]
    else:
        found = voxel_num.item()
        torch._check(found >= 0)
        torch._check(found <= max_voxels)
    return voxels[:found], coors[:found], counts[:found]
