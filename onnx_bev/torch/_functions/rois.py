"""Pooling the points inside proposed boxes, from PointsInBox, DynamicScatter and standard nodes.

Boxes overlap, so every pair of a box and a point needs a test. Most points are in no box, and
PointsInBox drops those first. Memory follows the boxes times the points that are left.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from onnx_bev._errors import InputError
from onnx_bev._opdef import MAX_ELEMENTS
from onnx_bev.torch._binding.apply import is_eager, require
from onnx_bev.torch._functions.inside import first_box, from_bottom, in_box_frames, is_inside
from onnx_bev.torch._functions.scatter import (
    among_zeros,
    earlier_in_group,
    reduce_by_voxel,
    with_zeros_in_front,
)


class Convention(NamedTuple):
    """How a project reads a box."""

    z_is_bottom: bool
    margin: float


class _Pairs(NamedTuple):
    """Each point that is inside a box, sorted by frame, then box, then point."""

    frame: Tensor
    box: Tensor
    point: Tensor
    counts: Tensor
    """`[B, T]`: the points in each box."""


def _pairs(points: Tensor, boxes: Tensor, convention: Convention) -> _Pairs:
    boxes = from_bottom(boxes) if convention.z_is_bottom else boxes
    is_held = first_box(points, boxes, convention.margin) >= 0
    candidates = is_held.sum(0).nonzero()[:, 0]
    near = points.index_select(1, candidates)
    mask = is_inside(near[:, None], boxes[:, :, None], convention.margin)
    frame, box, candidate = mask.nonzero().unbind(1)
    return _Pairs(frame, box, candidates[candidate], mask.sum(2))


def _require_counts(function: str, name: str, *values: Any) -> None:
    if not all(isinstance(value, numbers.Integral) and int(value) >= 1 for value in values):
        raise InputError(f"{function}: {name!r} must be whole and at least 1, but has {values}")


def _refuse_too_large(function: str, *shape: int) -> None:
    if is_eager() and math.prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise InputError(f"{function}: a result of shape {list(shape)} exceeds 2^31 elements")


def pool_points(
    points: Tensor, features: Tensor, boxes: Tensor, samples: int, convention: Convention
) -> tuple[Tensor, Tensor]:
    """RoIPointPool3d: each box's first points, repeated in turn if there are too few.

    Args:
        points: `[B, N, 3]`.
        features: `[B, N, C]`.
        boxes: `[B, T, 7]`.
        samples: The points to take from each box.
        convention: How to read a box.

    Returns:
        Their x, y, z and features `[B, T, samples, 3 + C]`, and int32 flags `[B, T]`. An empty box
        has zeros and the flag 1.
    """
    name = "RoIPointPool3d"
    require(name, "points", points, "B", "N", 3)
    require(name, "point_features", features, *points.shape[:2], "C")
    require(name, "boxes3d", boxes, points.shape[0], "T", 7)
    _require_counts(name, "num_sampled_points", samples)
    _refuse_too_large(name, *boxes.shape[:2], samples, 3 + features.shape[2])
    pairs = _pairs(points, boxes, convention)

    counts, frame_counts = pairs.counts, pairs.counts.sum(1, keepdim=True)
    first_pair = (frame_counts.cumsum(0) - frame_counts) + (counts.cumsum(1) - counts)
    is_empty = counts == 0
    turns = torch.arange(samples, device=counts.device) % (counts + is_empty.long())[:, :, None]

    # Pairs and rows count from 1 here. Pair 0 is for the empty boxes, and leads to a row of zeros.
    chosen = torch.where(is_empty[:, :, None], 0, first_pair[:, :, None] + turns + 1)
    row_of_pair = pad(pairs.frame * points.shape[1] + pairs.point + 1, (1, 0))
    rows = torch.cat([points.to(features.dtype), features], 2).flatten(0, 1)
    return with_zeros_in_front(rows)[row_of_pair[chosen]], is_empty.int()


def _cells(points: Tensor, boxes: Tensor, grid: Sequence[int], convention: Convention) -> Tensor:
    """The cell of each of `points` `[P, 3]` on the grid of its own box `[P, 7]`, x slowest."""
    sizes = boxes[:, 3:6].detach().float()
    along, across, above = in_box_frames(points, boxes)
    if not convention.z_is_bottom:
        above = above + sizes[:, 2] / 2
    from_corner = torch.stack([along + sizes[:, 0] / 2, across + sizes[:, 1] / 2, above], 1)

    cell_counts = sizes.new_tensor(grid)
    steps = from_corner / (sizes / cell_counts)
    steps = torch.where(steps > 0, steps, 0.0)  # a flat box gives NaN, which a clamp would keep
    x, y, z = torch.minimum(steps, cell_counts - 1).long().unbind(1)
    return (x * grid[1] + y) * grid[2] + z


def pool_voxels(
    boxes: Tensor,
    points: Tensor,
    features: Tensor,
    out_size: int | Sequence[int],
    limit: int,
    reduce_type: str,
    convention: Convention,
) -> Tensor:
    """RoIAwarePool3d: reduce the points in each cell of a grid in each box.

    Args:
        boxes: `[T, 7]`.
        points: `[N, 3]`.
        features: `[N, C]`. They get a gradient.
        out_size: The cells along each axis of a box, or along all three.
        limit: A cell keeps one point fewer than this, since upstream stores their count among them.
        reduce_type: "max" or "mean".
        convention: How to read a box.

    Returns:
        `[T, x, y, z, C]`, with zeros in the empty cells.
    """
    name = "RoIAwarePool3d"
    grid = list(out_size) if isinstance(out_size, Sequence) else [out_size] * 3
    if len(grid) != 3:
        raise InputError(f"{name}: 'out_size' is {out_size}, expected one size or three")
    require(name, "rois", boxes, "T", 7)
    require(name, "pts", points, "N", 3)
    require(name, "pts_feature", features, points.shape[0], "C")
    _require_counts(name, "out_size", *grid)
    _require_counts(name, "the limit of points in a cell", limit)
    _refuse_too_large(name, boxes.shape[0], *grid, features.shape[1])
    pairs = _pairs(points[None], boxes[None], convention)

    cells_in_a_box = grid[0] * grid[1] * grid[2]
    within_box = _cells(points[pairs.point], boxes[pairs.box], grid, convention)
    cells = pairs.box * cells_in_a_box + within_box
    kept_cells = torch.where(earlier_in_group(cells) < limit - 1, cells, -1)
    pooled, found, _, _ = reduce_by_voxel(features[pairs.point], kept_cells[:, None], reduce_type)
    rows = among_zeros(pooled, found[:, 0], boxes.shape[0] * cells_in_a_box)
    return rows.reshape(boxes.shape[0], *grid, features.shape[1])
