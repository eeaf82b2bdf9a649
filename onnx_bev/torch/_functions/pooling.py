"""BEV pooling, as DrivingSDK, BEVDet and BEVFusion call it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.bev_pool_v3.spec import BEV_POOL_V3
from onnx_bev._ops.bev_pool_v3_grad.spec import BEV_POOL_V3_GRAD
from onnx_bev.torch._binding.apply import apply, is_eager, plain, require
from onnx_bev.torch._binding.library import differentiable
from onnx_bev.torch._functions.intervals import REFUSED_RANK, inside_intervals

__all__ = ["bev_pool", "bev_pool_v2", "bev_pool_v3", "bev_pool_v3_grad"]


def _cells(coords: Tensor, b: int, d: int, h: int, w: int) -> Tensor:
    """Number `[P, 4]` coordinates. One off the grid gets a rank that the operator refuses."""
    require("bev_pool_v3 without depth", "ranks_bev", coords, "P", 4)
    row, column, level, item = (coords[:, axis].long() for axis in range(4))
    outside = (item < 0) | (item > b - 1)
    for value, size in ((level, d), (row, h), (column, w)):
        outside = outside | (value < 0) | (value > size - 1)
    return torch.where(outside, REFUSED_RANK, ((item * d + level) * h + row) * w + column).int()


@arguments_from(BEV_POOL_V3)
def bev_pool_v3(
    depth: Tensor | None,
    feat: Tensor,
    ranks_depth: Tensor | None,
    ranks_feat: Tensor | None,
    ranks_bev: Tensor,
    bev_feat_shape: Sequence[int],
) -> Tensor:
    """DrivingSDK's `bev_pool_v3`. Differentiable in `depth` and `feat`.

    It exports as BEVPoolV3.

    Args:
        feat: `[..., C]`; without depth, `[P, C]`.
        ranks_bev: `[P]` cells, in any order; without depth, `[P, 4]` coordinates as h, w, d, b.
        bev_feat_shape: The grid's (B, D, H, W, C). As upstream, C is taken from `feat`. An
            export fixes all five, and its file fails on inputs that call for others.

    Returns:
        The grid, `[B, C, D, H, W]`, in the type of `feat`.

    Raises:
        InputError: An index is out of range, or the shapes do not fit together.
    """
    if len(bev_feat_shape) != 5:
        count = len(bev_feat_shape)
        raise InputError(
            f"bev_pool_v3: 'bev_feat_shape' has {count} sizes, expected (B, D, H, W, C)"
        )
    shape = [*bev_feat_shape[:4], feat.shape[-1]]
    sizes = zip(BEV_POOL_V3.attributes[1:], shape, strict=True)
    b, d, h, w, c = (plain(BEV_POOL_V3, attribute, size) for attribute, size in sizes)
    if depth is None:
        ranks_bev = _cells(ranks_bev, b, d, h, w)
    inputs = (depth, feat, ranks_depth, ranks_feat, ranks_bev)
    out = apply(BEV_POOL_V3, *inputs, with_depth=depth is not None, b=b, d=d, h=h, w=w, c=c)
    if torch.jit.is_tracing() and any(isinstance(size, Tensor) for size in shape[:4]):
        out = out.reshape(shape)  # these sizes are traced, so this fails if they change
    return out.permute(0, 4, 1, 2, 3).contiguous().to(feat.dtype)


def bev_pool_v2(
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    bev_feat_shape: Sequence[int],
    interval_starts: Tensor,
    interval_lengths: Tensor,
) -> Tensor:
    """BEVDet's `bev_pool_v2`: `bev_pool_v3` of the ranks inside the intervals.

    Ranks outside every interval, such as padding, are left out.

    It exports as BEVPoolV3. Differentiable in `depth` and `feat`.

    Args:
        depth: As for `bev_pool_v3`.
        feat: As for `bev_pool_v3`.
        ranks_depth: As for `bev_pool_v3`.
        ranks_feat: As for `bev_pool_v3`.
        ranks_bev: As for `bev_pool_v3`, but with each cell's points together.
        bev_feat_shape: As for `bev_pool_v3`.
        interval_starts: Where each cell's points start.
        interval_lengths: How many points each cell has.

    Returns:
        The grid, `[B, C, D, H, W]`.

    Raises:
        InputError: As `bev_pool_v3` does, and for intervals that leave the ranks or share a cell.
    """
    ranks_depth, ranks_feat, ranks_bev = map(_as_integers, (ranks_depth, ranks_feat, ranks_bev))
    if is_eager() and (
        not ranks_depth.shape == ranks_feat.shape == ranks_bev.shape or ranks_bev.dim() != 1
    ):
        raise InputError("bev_pool_v2: the three ranks must be vectors of one length")
    grid = math.prod(bev_feat_shape[:4])
    positions, ranks_bev = inside_intervals(interval_starts, interval_lengths, ranks_bev, grid)
    ranks_depth, ranks_feat = (
        ranks_depth.index_select(0, positions),
        ranks_feat.index_select(0, positions),
    )
    return bev_pool_v3(depth, feat, ranks_depth, ranks_feat, ranks_bev, bev_feat_shape)


def _as_integers(ranks: Tensor) -> Tensor:
    """BEVDet's own geometry gives floats, which its function casts."""
    return ranks.long() if ranks.is_floating_point() else ranks


def bev_pool(feats: Tensor, coords: Tensor, B: int, D: int, H: int, W: int) -> Tensor:
    """BEVFusion's `bev_pool`: sum each point's features into its cell. Differentiable in `feats`.

    It exports as BEVPoolV3.

    Args:
        feats: `[P, C]`.
        coords: `[P, 4]`: each point's row, column, level along z, and frame.
        B: The batch size.
        D: Cells along z.
        H: Rows of the grid.
        W: Columns of the grid.

    Returns:
        The grid, `[B, C, D, H, W]`.

    Raises:
        InputError: A coordinate is off the grid, or the shapes do not fit together.
    """
    return bev_pool_v3(None, feats, None, None, coords, (B, D, H, W, feats.shape[-1]))


@arguments_from(BEV_POOL_V3_GRAD)
def bev_pool_v3_grad(
    grad_out: Tensor,
    depth: Tensor | None,
    feat: Tensor,
    ranks_depth: Tensor | None,
    ranks_feat: Tensor | None,
    ranks_bev: Tensor,
) -> tuple[Tensor | None, Tensor]:
    """The BEVPoolV3Grad operator, which autograd calls for you.

    It exports as BEVPoolV3Grad.

    Returns:
        The gradients of `depth`, or None without it, and of `feat`.

    Raises:
        InputError: An index is out of range, or the shapes do not fit together.
    """
    inputs = (grad_out, depth, feat, ranks_depth, ranks_feat, ranks_bev)
    grad_depth, grad_feat = apply(BEV_POOL_V3_GRAD, *inputs, with_depth=depth is not None)
    return None if depth is None else grad_depth.to(depth.dtype), grad_feat.to(feat.dtype)


@differentiable(BEV_POOL_V3)
def _backward(grad: Tensor, *inputs: Tensor, **attrs: int) -> dict[str, Tensor | None]:
    return dict(zip(("depth", "feat"), bev_pool_v3_grad(grad, *inputs), strict=True))
