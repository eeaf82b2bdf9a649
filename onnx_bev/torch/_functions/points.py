"""Point-cloud operators, as MMCV calls them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.furthest_point_sampling.spec import FURTHEST_POINT_SAMPLING
from onnx_bev._ops.furthest_point_sampling_with_dist.spec import FURTHEST_POINT_SAMPLING_WITH_DIST
from onnx_bev._ops.stack_ball_query.spec import STACK_BALL_QUERY
from onnx_bev._ops.stack_ball_query_3.spec import STACK_BALL_QUERY_3
from onnx_bev._ops.stack_group_points.spec import STACK_GROUP_POINTS
from onnx_bev._ops.voxelization.rounding import widened_ends, widened_range
from onnx_bev._ops.voxelization.spec import VOXELIZATION
from onnx_bev.torch._binding.apply import (
    apply,
    as_size,
    assume,
    assume_some_rows,
    is_eager,
    require,
)
from onnx_bev.torch._binding.library import differentiable

__all__ = [
    "ball_query",
    "furthest_point_sample",
    "furthest_point_sample_with_dist",
    "grouping_operation",
    "voxelization",
]


def equal_counts(batch: Tensor) -> Tensor:
    """The counts that stack `[B, n, ...]`, computed so that a trace keeps n dynamic."""
    return torch.ones_like(batch[:, :, 0], dtype=torch.int64).sum(1)


def unstack(rows: Tensor, batch: Tensor) -> Tensor:
    """`[B * n, ...]` as `[B, n, ...]`, with the B and n of `batch`."""
    # In ONNX's Reshape a size of 0 means "as before". With an axis in front, n = 0 survives that.
    return rows[None].reshape(batch.shape[0], batch.shape[1], *rows.shape[1:])


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """MMCV's `ball_query`: find the first points within a radius of each centre.

    It has two forms. With counts, the frames of a batch are stacked along the first axis. Without,
    the points, the centres and the result have a batch axis in front.

    It exports as StackBallQuery.

    Args:
        min_radius: Points nearer than this are left out, unless they are at the centre itself.
            With counts it has no effect, as upstream.
        max_radius: The radius of the balls.
        sample_num: The points to find for each centre.
        xyz: The points, `[N, 3]` or `[B, N, 3]`.
        center_xyz: The centres, `[M, 3]` or `[B, M, 3]`.
        xyz_batch_cnt: `[B]`, the points in each frame.
        center_xyz_batch_cnt: `[B]`, the centres in each frame.

    Returns:
        int32 indices within the frame, `[M, sample_num]` or `[B, M, sample_num]`. A row is filled
        up with its first hit. An empty ball starts with -1 with counts, and is all zeros without.

    Raises:
        InputError: A shape is wrong, or the counts do not add up.
    """
    if xyz_batch_cnt is None and center_xyz_batch_cnt is None:
        return _batched_ball_query(min_radius, max_radius, sample_num, xyz, center_xyz)
    require("ball_query", "xyz", xyz, "N", 3)
    inputs = (xyz.t(), center_xyz, xyz_batch_cnt, center_xyz_batch_cnt)
    return apply(STACK_BALL_QUERY, *inputs, max_radius=max_radius, sample_num=sample_num)


def _batched_ball_query(
    min_radius: float, max_radius: float, sample_num: int, xyz: Tensor, centers: Tensor
) -> Tensor:
    require("ball_query without counts", "xyz", xyz, "B", "N", 3)
    require("ball_query without counts", "center_xyz", centers, "B", "M", 3)
    op = STACK_BALL_QUERY_3 if min_radius else STACK_BALL_QUERY  # the least opset that will do
    inputs = xyz.flatten(0, 1).t(), centers.flatten(0, 1), equal_counts(xyz), equal_counts(centers)
    idx = apply(op, *inputs, min_radius=min_radius, max_radius=max_radius, sample_num=sample_num)
    return unstack(torch.where(idx < 0, 0, idx), centers)


@arguments_from(FURTHEST_POINT_SAMPLING)
def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    """MMCV's `furthest_point_sample`: pick points that are far apart, starting with the first.

    It exports as FurthestPointSampling.

    Args:
        points_xyz: `[B, N, 3]`.

    Returns:
        int32 indices, `[B, num_points]`.

    Raises:
        InputError: There is no point, or a coordinate is not finite.
    """
    require("furthest_point_sample", "points_xyz", points_xyz, "B", "N", 3)
    return apply(FURTHEST_POINT_SAMPLING, points_xyz.transpose(1, 2), None, num_points=num_points)


@arguments_from(FURTHEST_POINT_SAMPLING_WITH_DIST)
def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    """MMCV's `furthest_point_sample_with_dist`: pick points that are far apart, by any distance.

    It exports as FurthestPointSamplingWithDist.

    Returns:
        int32 indices, `[B, num_points]`.

    Raises:
        InputError: There is no point, or the shape is wrong.
    """
    return apply(FURTHEST_POINT_SAMPLING_WITH_DIST, points_dist, None, num_points=num_points)


def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    """MMCV's `grouping_operation`: gather each ball's features. Differentiable in `features`.

    Like `ball_query`, it has a form with counts and one with a batch axis.

    It exports as StackGroupPoints.

    Args:
        features: `[N, C]` with counts, and `[B, C, N]` without.
        indices: `[M, S]` or `[B, M, S]`. A row that starts with -1 gives zeros.
        features_batch_cnt: `[B]`, the points in each frame.
        indices_batch_cnt: `[B]`, the balls in each frame.

    Returns:
        `[M, C, S]` with counts, and `[B, C, M, S]` without.

    Raises:
        InputError: An index is out of range, a shape is wrong, or the counts do not add up.
    """
    if features_batch_cnt is not None or indices_batch_cnt is not None:
        inputs = (features, features_batch_cnt, indices, indices_batch_cnt)
        return apply(STACK_GROUP_POINTS, *inputs).to(features.dtype)
    require("grouping_operation without counts", "features", features, "B", "C", "N")
    require("grouping_operation without counts", "indices", indices, "B", "M", "S")
    rows = features.transpose(1, 2)
    counts = equal_counts(rows), equal_counts(indices)
    grouped = grouping_operation(rows.flatten(0, 1), indices.flatten(0, 1), *counts)
    return unstack(grouped, indices).transpose(1, 2).contiguous()


@differentiable(STACK_GROUP_POINTS)
def _backward(
    grad: Tensor, features: Tensor, feature_counts: Tensor, indices: Tensor, index_counts: Tensor
) -> dict[str, Tensor]:
    device, (points, channels) = grad.device, features.shape
    feature_counts, indices = feature_counts.to(device), indices.to(device)
    balls = torch.arange(len(indices), device=device)
    item_of_ball = torch.bucketize(balls, index_counts.to(device).cumsum(0), right=True)
    first_rows = feature_counts.cumsum(0) - feature_counts
    rows = indices + first_rows[item_of_ball, None]

    # Empty balls go to one more row, which is then cut off.
    rows = rows.masked_fill(indices[:, :1] == -1, points)
    sums = grad.new_zeros((points + 1, channels), dtype=torch.float32)
    sums = sums.index_add(0, rows.flatten(), grad.transpose(1, 2).flatten(0, 1).float())
    return {"features": sums[:-1]}


def _as_tensor(values: Sequence[float] | Tensor) -> Tensor:
    return values if isinstance(values, Tensor) else torch.tensor([float(item) for item in values])


def _size_and_range(
    voxel_size: Sequence[float] | Tensor, coors_range: Sequence[float] | Tensor
) -> tuple[Tensor, Tensor]:
    """The operator's inputs, with a last half voxel made whole."""
    has_tensor = isinstance(voxel_size, Tensor) or isinstance(coors_range, Tensor)
    if not has_tensor and not torch.compiler.is_dynamo_compiling():  # so a file has a constant
        arrays = np.array(voxel_size, np.float32), np.array(coors_range, np.float32)
        return _as_tensor(voxel_size), _as_tensor(widened_range(*arrays).tolist())
    size, bounds = _as_tensor(voxel_size), _as_tensor(coors_range)
    if not torch.jit.is_tracing() and (size.shape, bounds.shape) != ((3,), (6,)):
        return size, bounds  # for the operator to refuse by name
    size, bounds = size.float(), bounds.to(size.device, torch.float32)
    return size, torch.cat([bounds[:3], widened_ends(size, bounds)])


def _cells(points: Tensor, size: Tensor, bounds: Tensor) -> Tensor:
    """Each point's cell, by the arithmetic of the Voxelization operator."""
    if is_eager():  # the operator refuses a bad shape or grid by name, and needs no point for it
        apply(VOXELIZATION, points[:0], size, bounds, max_points=1, max_voxels=1, deterministic=1)
    size, bounds = (values.to(points.device, torch.float32) for values in (size, bounds))
    least, greatest = bounds[:3], bounds[3:]
    cells = ((points[:, :3].float() - least) / size).floor()
    is_within = (cells >= 0) & (cells < ((greatest - least) / size).round())
    on_grid = is_within[:, :1] & is_within[:, 1:2] & is_within[:, 2:]
    return torch.where(on_grid, cells, -1.0).int()[:, [2, 1, 0]]


@arguments_from(VOXELIZATION)
def voxelization(
    points: Tensor,
    voxel_size: Sequence[float] | Tensor,
    coors_range: Sequence[float] | Tensor,
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
) -> Any:
    """MMCV's `voxelization`: group points into voxels or pillars.

    With -1 for `max_points` or `max_voxels` it is dynamic: it only finds each point's cell, for
    `dynamic_scatter`. That form exports as standard nodes.

    It exports as Voxelization.

    Args:
        coors_range: The least x, y and z, then the greatest. A range of 2.5 voxels has 3 cells.

    Returns:
        For the V voxels found: `voxels` `[V, max_points, C]`, `coors` `[V, 3]` as z, y, x, and
        `num_points_per_voxel` `[V]`. The dynamic form returns only int32 `coors` `[N, 3]`, which
        are all -1 for a point off the grid.

    Raises:
        InputError: A shape or a limit is wrong, or the sizes make no grid.
    """
    size, bounds = _size_and_range(voxel_size, coors_range)
    if max_points == -1 or max_voxels == -1:
        return _cells(points.detach(), size, bounds)
    attrs = {"max_points": max_points, "max_voxels": max_voxels, "deterministic": deterministic}
    voxels, coors, counts, voxel_num = apply(VOXELIZATION, points.detach(), size, bounds, **attrs)
    found = as_size(voxel_num.long()[0])
    if torch.compiler.is_compiling():
        assume(found <= max_voxels)
    voxels = voxels[:found].to(points.dtype)
    assume_some_rows(voxels)
    return voxels, coors[:found], counts[:found]
