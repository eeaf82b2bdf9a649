"""Pooling's gradients.

That of `feat` is pooling with cells and rows swapped. That of `depth` is one dot product a rank.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._compute.simd import blocks, load, total
from onnx_bev._opdef import Array
from onnx_bev._ops.bev_pool_v3.scatter import owners, scatter_rows


@functools.cache
def _add_dots(width: int) -> Any:
    @kernel
    def add_dots(
        grad_out: Array,
        feat: Array,
        ranks_depth: Array,
        ranks_feat: Array,
        ranks_bev: Array,
        grad_depth: Array,
        c: int,
        first_channel: int,
        last_channel: int,
        low: int,
        high: int,
    ) -> None:
        """Add to the elements [low, high) of `grad_depth`."""
        for channel in range(first_channel, last_channel, width):
            for i in range(np.uint64(len(ranks_depth))):
                if low <= ranks_depth[i] < high:
                    cell = load(grad_out, ranks_bev[i] * c + channel, width)
                    row = load(feat, ranks_feat[i] * c + channel, width)
                    grad_depth[np.uint32(ranks_depth[i])] += total(cell * row)

    return add_dots


def _gather_cells(ctx: Context, grad_out: Array, ranks_bev: Array, grad_feat: Array) -> None:
    """Without depth, a row's gradient is that of its cell."""
    c = grad_feat.shape[-1]
    cells, rows = grad_out.reshape(-1, c), grad_feat.reshape(-1, c)

    def gather(start: int, stop: int) -> None:
        # The ranks are in range. But in its default mode, `take` writes to a copy of `out` first.
        cells.take(ranks_bev[start:stop], axis=0, out=rows[start:stop], mode="clip")

    ctx.split(len(rows), rows.size / 4, gather)


def run(
    ctx: Context,
    grad_out: Array,
    depth: Array | None,
    feat: Array,
    ranks_depth: Array,
    ranks_feat: Array,
    ranks_bev: Array,
    **_: int,
) -> tuple[Array | None, Array]:
    grad_feat = ctx.buffer("grad_feat", feat.shape)
    if depth is None:
        _gather_cells(ctx, grad_out, ranks_bev, grad_feat)
        return None, grad_feat
    scatter_rows(ctx, depth, grad_out, ranks_depth, ranks_bev, ranks_feat, grad_feat)

    c = feat.shape[-1]
    grad_depth = ctx.buffer("grad_depth", depth.shape)
    flat = grad_depth.ravel()
    bounds = owners(ctx, ranks_depth, flat.size, len(ranks_bev) * (2 + c / 12))
    args = (grad_out.ravel(), feat.ravel(), ranks_depth, ranks_feat, ranks_bev, flat, c)

    def work(part: int) -> None:
        low, high = bounds[part : part + 2]
        flat[low:high] = 0
        for width, start, stop in blocks(c):
            _add_dots(width)(*args, start, stop, low, high)

    ctx.each(len(bounds) - 1, work)
    return grad_depth, grad_feat
