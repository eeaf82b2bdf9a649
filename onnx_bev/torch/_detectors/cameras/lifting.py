"""Pooling lifted features without building them.

To lift an image, BEVFusion multiplies each pixel's features by each of its depths' weights, which
takes 640 MB for six cameras, and several copies of that. BEVPoolV3 multiplies as it sums. So in a
trace the product is only noted, and the steps on the way to `bev_pool` act on that note.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._functions import pooling


@dataclass
class Lifted:
    """Stands for `depth * features` as `[1, N, D, H, W, C]`, or for some of its rows."""

    depth: Tensor
    """`[N, D, H, W]`."""
    features: Tensor
    """`[N, C, H, W]`."""
    rows: Tensor | None = None
    device = torch.device("cpu")

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, *self.depth.shape, self.features.shape[1])

    def _unchanged(self, *args: Any) -> Lifted:
        """Upstream's steps only lead to the order that `shape` has. The proof checks that."""
        return self

    view = permute = reshape = to = _unchanged

    def __getitem__(self, is_kept: Tensor) -> Lifted:
        return replace(self, rows=is_kept.nonzero()[:, 0])


def bev_pool(feats: Tensor | Lifted, coords: Tensor, B: int, D: int, H: int, W: int) -> Tensor:
    """BEVFusion's `bev_pool`, which takes a `Lifted` too."""
    if isinstance(feats, Tensor):
        return pooling.bev_pool(feats, coords, B, D, H, W)
    assert feats.rows is not None
    _, cameras, depths, height, width, channels = map(int, feats.shape)
    B, D, H, W = map(int, (B, D, H, W))
    pixels = height * width
    camera = feats.rows.div(depths * pixels, rounding_mode="trunc")
    pixel = camera * pixels + feats.rows.fmod(pixels)
    row, column, level, item = coords.long().unbind(1)
    cells = ((item * D + level) * H + row) * W + column
    by_pixel = feats.features.permute(0, 2, 3, 1).reshape(1, cameras, height, width, channels)
    ranks = (ranks.to(torch.int32) for ranks in (feats.rows, pixel, cells))
    return pooling.bev_pool_v3(feats.depth[None], by_pixel, *ranks, (B, D, H, W, channels))  # type: ignore
