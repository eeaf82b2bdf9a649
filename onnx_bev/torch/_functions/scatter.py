"""Reducing the points of each voxel, however many there are."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.dynamic_scatter.spec import DYNAMIC_SCATTER
from onnx_bev.torch._binding.apply import apply, assume_some_rows
from onnx_bev.torch._binding.library import differentiable

__all__ = ["dynamic_scatter"]


@arguments_from(DYNAMIC_SCATTER)
def dynamic_scatter(
    feats: Tensor, coors: Tensor, reduce_type: str = "max"
) -> tuple[Tensor, Tensor]:
    """MMCV's `dynamic_scatter`: reduce the points of each voxel. Differentiable in `feats`.

    It exports as DynamicScatter.

    Args:
        reduce_type: "sum", "mean" or "max". The first point to reach a maximum gets its gradient.

    Returns:
        For the V distinct voxels, in sorted order: their features `[V, C]` and their coordinates
        `[V, K]`.

    Raises:
        InputError: A shape or `reduce_type` is wrong.
    """
    voxel_feats, voxel_coors, _, _ = reduce_by_voxel(feats, coors, reduce_type)
    assume_some_rows(voxel_feats)
    return voxel_feats, voxel_coors


def reduce_by_voxel(feats: Tensor, coors: Tensor, reduce_type: str) -> tuple[Tensor, ...]:
    """All of the operator's outputs. The first two have the types of the inputs."""
    voxel_feats, voxel_coors, *others = apply(
        DYNAMIC_SCATTER, feats, coors, reduce_type=reduce_type
    )
    return voxel_feats.to(feats.dtype), voxel_coors.to(coors.dtype), *others


def distinct_rows(coors: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows in sorted order, and each row's int64 place there, or -1 if it is dropped.

    Sort by several columns with this. A key made of them could pass 2^31, where OpenVINO's
    integers end.
    """
    _, distinct, places, _ = reduce_by_voxel(coors[:, :1].float(), coors, "sum")
    return distinct, places.long()


def voxel_of_each(coors: Tensor) -> Tensor:
    return distinct_rows(coors)[1]


def earlier_in_group(groups: Tensor) -> Tensor:
    """Count the earlier elements that equal each one: 7, 3, 7, 7, 3 gives 0, 0, 1, 2, 1."""
    _, ranks, sizes = torch.unique(groups.long(), return_inverse=True, return_counts=True)
    places = torch.arange(groups.shape[0], device=groups.device)

    # OpenVINO breaks the ties of a sort its own way. With its place, no two rows are equal.
    sorted_places = voxel_of_each(torch.stack([ranks, places], 1))
    group_starts = sizes.cumsum(0) - sizes
    return sorted_places - group_starts[ranks]


def with_zeros_in_front(rows: Tensor) -> Tensor:
    """Row 0 then stands for the index -1, and row `n + 1` for the index n."""
    return pad(rows, (0, 0, 1, 0))


def among_zeros(rows: Tensor, places: Tensor, length: int | Tensor) -> Tensor:
    """`[length, C]` zeros, with `rows` at the distinct `places`."""
    zeros = rows.new_zeros((length, rows.shape[1]))  # type: ignore[arg-type]
    return zeros.scatter(0, places.long()[:, None].expand_as(rows), rows)


def first_to_reach(maxima: Tensor, feats: Tensor, voxel_of_point: Tensor) -> Tensor:
    """For each of `maxima` `[V, C]`, its voxel's first point that equals it, or else N."""
    nobody = feats.shape[0]
    points = torch.arange(nobody, device=feats.device)[:, None]
    candidates = torch.where(feats == maxima[voxel_of_point], points, nobody)
    places = voxel_of_point[:, None].expand_as(candidates)
    unreached = torch.zeros_like(maxima, dtype=torch.int64) + nobody
    return unreached.scatter_reduce(0, places, candidates, "amin")


@differentiable(DYNAMIC_SCATTER, reads=("voxel_feats", "point2voxel_map", "voxel_points_count"))
def gradients(
    grad: Tensor,
    feats: Tensor,
    coors: Tensor | None,
    *,
    reduce_type: str,
    voxel_feats: Tensor,
    point2voxel_map: Tensor,
    voxel_points_count: Tensor,
) -> dict[str, Tensor]:
    if reduce_type == "mean":
        grad = grad / voxel_points_count[:, None]
    # With a row in front, the dropped points have a voxel too, whose gradient is zero.
    voxel_of_point = point2voxel_map.long() + 1
    shares = with_zeros_in_front(grad)[voxel_of_point]
    if reduce_type == "max":
        maxima = with_zeros_in_front(voxel_feats)
        winners = first_to_reach(maxima, feats.to(grad.device), voxel_of_point)
        points = torch.arange(feats.shape[0], device=grad.device)[:, None]
        shares = torch.where(winners[voxel_of_point] == points, shares, 0)
    return {"feats": shares}
