"""BEV pooling, as DrivingSDK, BEVDet and BEVFusion call it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from onnx_bev._errors import InputError, ModelError
from onnx_bev._ops.bev_pool_v3.spec import BEV_POOL_V3
from onnx_bev._ops.bev_pool_v3_grad.spec import BEV_POOL_V3_GRAD
from onnx_bev._passes.foreign.intervals import expand_arrays
from onnx_bev.torch._apply import apply, plain, require
from onnx_bev.torch._library import differentiable


def _cells(coords: Tensor, b: int, d: int, h: int, w: int) -> Tensor:
    """Number `[P, 4]` coordinates. One off the grid gets a rank that is refused, rather than the next row's."""
    require("bev_pool_v3 without depth", "ranks_bev", coords, "P", 4)
    if coords.is_floating_point():
        raise InputError(f"bev_pool_v3: the coordinates are {coords.dtype}, expected integers")
    row, column, level, item = (coords[:, axis].long() for axis in range(4))
    outside = (item < 0) | (item > b - 1)
    for value, size in ((level, d), (row, h), (column, w)):
        outside = outside | (value < 0) | (value > size - 1)
    return torch.where(outside, 2**31 - 1, ((item * d + level) * h + row) * w + column).int()


def bev_pool_v3(
    depth: Tensor | None,
    feat: Tensor,
    ranks_depth: Tensor | None,
    ranks_feat: Tensor | None,
    ranks_bev: Tensor,
    bev_feat_shape: Sequence[int],
) -> Tensor:
    """DrivingSDK's `bev_pool_v3`. Differentiable in `depth` and `feat`.

    Args:
        depth: Usually `[B, N, D, H, W]`, or None.
        feat: `[..., C]`; without depth, `[P, C]`.
        ranks_depth: `[P]` elements of `depth`, or None without it.
        ranks_feat: `[P]` rows of `feat`, or None without depth.
        ranks_bev: `[P]` cells, in any order; without depth, `[P, 4]` coordinates as h, w, d, b.
        bev_feat_shape: The grid's (B, D, H, W, C). An export fixes all five.

    Returns:
        The grid, `[B, C, D, H, W]` in float32.
    """
    if len(bev_feat_shape) != 5:
        raise InputError(
            f"bev_pool_v3: 'bev_feat_shape' has {len(bev_feat_shape)} sizes, expected (B, D, H, W, C)"
        )
    b, d, h, w, c = (
        plain(BEV_POOL_V3, *pair)
        for pair in zip(BEV_POOL_V3.attributes[1:], bev_feat_shape, strict=True)
    )
    if depth is None:
        ranks_bev = _cells(ranks_bev, b, d, h, w)
    inputs = (depth, feat, ranks_depth, ranks_feat, ranks_bev)
    out = apply(BEV_POOL_V3, *inputs, with_depth=depth is not None, b=b, d=d, h=h, w=w, c=c)
    return out.permute(0, 4, 1, 2, 3).contiguous()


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

    BEVDet's own intervals cover every rank. Ranks padded beyond them work in eager mode only: a compiled
    model refuses them, and an exported one has no intervals and sums every rank.
    """
    if torch.compiler.is_compiling():
        if not torch.compiler.is_exporting():
            torch._assert_async(
                interval_lengths.sum() == ranks_bev.shape[0], "bev_pool_v2: the ranks are padded"
            )
    elif not torch.jit.is_tracing():
        if not ranks_depth.shape == ranks_feat.shape == ranks_bev.shape or ranks_bev.dim() != 1:
            raise InputError("bev_pool_v2: the three ranks must be vectors of one length")
        arrays = (
            tensor.long().numpy(force=True)
            for tensor in (interval_starts, interval_lengths, ranks_bev)
        )
        try:
            positions, ranks_bev = (
                torch.from_numpy(array).to(ranks_bev.device)
                for array in expand_arrays(*arrays, 2**31)
            )
        except ModelError as error:
            raise InputError(f"bev_pool_v2: {error}") from None
        ranks_depth, ranks_feat = ranks_depth[positions], ranks_feat[positions]
    return bev_pool_v3(depth, feat, ranks_depth, ranks_feat, ranks_bev, bev_feat_shape)


def bev_pool(feats: Tensor, coords: Tensor, B: int, D: int, H: int, W: int) -> Tensor:
    """BEVFusion's `bev_pool`: sum `feats` `[P, C]` at `coords` `[P, 4]` (h, w, d, b) into `[B, C, D, H, W]`."""
    return bev_pool_v3(None, feats, None, None, coords, (B, D, H, W, feats.shape[-1]))


def bev_pool_v3_grad(
    grad_out: Tensor,
    depth: Tensor | None,
    feat: Tensor,
    ranks_depth: Tensor | None,
    ranks_feat: Tensor | None,
    ranks_bev: Tensor,
) -> tuple[Tensor | None, Tensor]:
    """The BEVPoolV3Grad operator, which autograd calls for you: the gradients of `depth` and `feat`.

    As in the node, `grad_out` is `[B, D, H, W, C]` and `ranks_bev` is always `[P]`.
    """
    inputs = (grad_out, depth, feat, ranks_depth, ranks_feat, ranks_bev)
    grad_depth, grad_feat = apply(BEV_POOL_V3_GRAD, *inputs, with_depth=depth is not None)
    return None if depth is None else grad_depth, grad_feat


@differentiable(BEV_POOL_V3)
def _backward(grad: Tensor, *inputs: Tensor) -> dict[str, Tensor | None]:
    return dict(zip(("depth", "feat"), bev_pool_v3_grad(grad, *inputs), strict=True))
