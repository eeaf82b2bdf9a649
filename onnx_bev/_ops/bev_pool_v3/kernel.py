"""Pooling: constant ranks here, and fed ones in `scatter`.

Every cell belongs to one thread and is summed in input order, so all paths agree bit for bit.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute.context import Context, Prepared
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import blocks, load, multiply_add, prefetch, splat, store, stream
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import Shape, known
from onnx_bev._ops.bev_pool_v3.scatter import scatter_rows

_RANKS = ("ranks_depth", "ranks_feat", "ranks_bev")
_CACHE_BYTES = 2**24
"""A larger grid is taken not to fit the cache."""
_AHEAD = 64
"""How many ranks ahead a depth is prefetched."""


class _Sorted(NamedTuple):
    """Constant ranks by cell: `cells[k]` owns the ranks from `starts[k]` to `starts[k + 1]`."""

    ranks_depth: Array
    ranks_feat: Array
    cells: Array
    starts: Array


def _feature_groups(ranks_feat: Array, feat_shape: Shape) -> Array:
    """A number for each rank, which is the same for features that tend to reach the same cells.

    Seen from above, the pixels of one image column all lie on one ray. So where `feat` is known to
    be `[..., H, W, c]`, the groups are the columns.
    """
    rows = ranks_feat.astype(np.int64)
    if len(feat_shape) < 4 or not known(*feat_shape[-3:-1]):
        return rows
    height, width = feat_shape[-3:-1]
    if not 0 < height * width < 2**31:
        return rows
    image, column = rows // (height * width), rows % width
    return image * width + column


def prepare(
    constants: Mapping[str, Array], declared: Mapping[str, Shape | None], **attrs: int
) -> Prepared | None:
    """Sort constant ranks by cell, so that each cell is summed in registers and written once."""
    if not all(name in constants for name in _RANKS):
        return None  # without depth each row is read once, and reading them in order is faster
    ranks_depth, ranks_feat, ranks_bev = (constants[name] for name in _RANKS)

    # Cells that read the same features come one after another, while those are in the cache.
    groups = _feature_groups(ranks_feat, declared.get("feat") or ())
    cells, cell_of_rank = np.unique(ranks_bev, return_inverse=True)
    first_group = np.full(len(cells), 2**31 - 1, np.int64)
    np.minimum.at(first_group, cell_of_rank, groups)
    order = np.argsort(first_group[cell_of_rank] << 32 | ranks_bev, kind="stable")

    starts = np.flatnonzero(np.diff(ranks_bev[order], prepend=-1, append=-1))
    by_cell = _Sorted(
        ranks_depth=np.pad(ranks_depth[order], (0, _AHEAD)).view(np.uint32),
        ranks_feat=ranks_feat[order].view(np.uint32),
        cells=ranks_bev[order[starts[:-1]]],
        starts=starts,
    )
    return Prepared(by_cell, replaces=_RANKS)


@helper
def _first_cell_from(starts: Array, rank: int) -> int:
    """A binary search for the first cell whose ranks begin at `rank` or later."""
    low, high = 0, len(starts) - 1
    while low < high:
        middle = (low + high) // 2
        if starts[middle] < rank:
            low = middle + 1
        else:
            high = middle
    return low


@functools.cache
def _sum_sorted(width: int, large: bool) -> Any:
    @kernel
    def sum_sorted(
        depth: Array,
        feat: Array,
        ranks_depth: Array,
        ranks_feat: Array,
        cells: Array,
        starts: Array,
        out: Array,
        c: int,
        first_channel: int,
        last_channel: int,
        first_rank: int,
        last_rank: int,
    ) -> None:
        """Write the cells whose ranks begin in [first_rank, last_rank)."""
        k = _first_cell_from(starts, first_rank)
        while starts[k] < last_rank:
            for channel in range(first_channel, last_channel, width):
                cell = splat(0.0, width)
                for i in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
                    if large:
                        prefetch(depth, ranks_depth[i + np.uint64(_AHEAD)])
                    row = load(feat, ranks_feat[i] * c + channel, width)
                    cell = multiply_add(splat(depth[ranks_depth[i]], width), row, cell)
                if large:
                    stream(out, cells[k] * c + channel, cell)
                else:
                    store(out, cells[k] * c + channel, cell)
            k += 1

    return sum_sorted


def _pool_sorted(ctx: Context, depth: Array, feat: Array, out: Array) -> None:
    by_cell: _Sorted = ctx.prepared
    c, ranks = out.shape[-1], len(by_cell.ranks_feat)
    # A grid that does not fit the cache is written past it, which takes cells of whole cache lines.
    large = out.nbytes > _CACHE_BYTES and c % 16 == 0
    if large and feat.size // c < ranks // 16:
        # Each row is read 16 times or more, so it pays to have no load straddle two cache lines.
        aligned = ctx.buffer("aligned feat", feat.shape)
        np.copyto(aligned, feat)
        feat = aligned
    args = (depth.ravel(), feat.ravel(), *by_cell, out.ravel(), c)
    for width, start, stop in blocks(c):
        nanoseconds = ranks * (1 + (stop - start) / 24)
        ctx.split(ranks, nanoseconds, _sum_sorted(width, large), *args, start, stop)


def run(
    ctx: Context,
    depth: Array | None,
    feat: Array,
    ranks_depth: Array | None,
    ranks_feat: Array | None,
    ranks_bev: Array,
    *,
    b: int,
    d: int,
    h: int,
    w: int,
    c: int,
    with_depth: int = 0,
) -> tuple[Array]:
    if ctx.prepared is None or depth is None:
        out = ctx.buffer("grid", (b, d, h, w, c))
        scatter_rows(ctx, depth, feat, ranks_depth, ranks_feat, ranks_bev, out)
    else:
        out = ctx.zeroed_once("fixed cells", (b, d, h, w, c))  # every call writes the same cells
        _pool_sorted(ctx, depth, feat, out)
    return (out,)
