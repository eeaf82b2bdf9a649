"""Pooling. Every cell belongs to one thread and is summed in input order, so all paths agree bit for bit."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._compute.simd import blocks, load, multiply_add, prefetch, splat, store, stream
from onnx_bev._shapes import Shape, known
from onnx_bev._spec import Array

_CACHE_BYTES = 2**24
"""A larger grid is taken not to fit the cache."""
_AHEAD = 64
"""How many ranks ahead a depth is prefetched."""


class _Sorted(NamedTuple):
    """Constant ranks, grouped by cell: `cells[k]` owns the ranks from `starts[k]` to `starts[k + 1]`."""

    ranks_depth: Array
    ranks_feat: Array
    cells: Array
    starts: Array


def prepare(constants: Mapping[str, Array], declared: Mapping[str, Shape | None]) -> _Sorted | None:
    ranks_bev, ranks_depth, ranks_feat = (constants.get(f"ranks_{name}") for name in ("bev", "depth", "feat"))
    if ranks_bev is None or ranks_depth is None or ranks_feat is None:
        return None  # without depth each row is read once, and reading them in order is faster
    if not len(ranks_bev) == len(ranks_depth) == len(ranks_feat):
        return None
    # Visit cells that read the same features one after another, while those are in the cache. The pixels of
    # an image column look the same way from above, so they are such a group.
    groups, feat = ranks_feat.astype(np.int64), declared.get("feat") or ()
    if len(feat) >= 4 and known(*feat[-3:-1]) and 0 < feat[-3] * feat[-2] < 2**31:
        groups = groups // (feat[-3] * feat[-2]) * feat[-2] + groups % feat[-2]
    cells, cell_of_rank = np.unique(ranks_bev, return_inverse=True)
    first_group = np.full(len(cells), 2**31 - 1, np.int64)
    np.minimum.at(first_group, cell_of_rank, groups)
    order = np.argsort(first_group[cell_of_rank] << 32 | ranks_bev, kind="stable")
    starts = np.flatnonzero(np.diff(ranks_bev[order], prepend=-1, append=-1))
    depths, rows = np.pad(ranks_depth[order], (0, _AHEAD)), ranks_feat[order]
    return _Sorted(depths.view(np.uint32), rows.view(np.uint32), ranks_bev[order[starts[:-1]]], starts)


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
        """Write the cells whose ranks begin in [first_rank, last_rank), each summed in registers."""
        k, beyond = 0, len(cells)
        while k < beyond:
            middle = (k + beyond) // 2
            k, beyond = (middle + 1, beyond) if starts[middle] < first_rank else (k, middle)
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


@functools.cache
def _scatter(width: int) -> Any:
    @kernel
    def scatter(
        depth: Array | None,
        source: Array,
        ranks_depth: Array,
        sources: Array,
        targets: Array,
        out: Array,
        c: int,
        first_channel: int,
        last_channel: int,
        low: int,
        high: int,
    ) -> None:
        """Add up the target rows in [low, high). A row stays in registers while its ranks follow on."""
        for channel in range(first_channel, last_channel, width):
            held, row = low, splat(0.0, width)
            for target in range(low, high):
                store(out, target * c + channel, row)
            for i in range(np.uint64(len(targets))):
                target = targets[i]
                if target != held:
                    if not low <= target < high:
                        continue
                    store(out, held * c + channel, row)
                    held, row = target, load(out, target * c + channel, width)
                if depth is None:
                    row = row + load(source, np.int64(i) * c + channel, width)
                else:
                    weight = splat(depth[np.uint32(ranks_depth[i])], width)
                    row = multiply_add(weight, load(source, sources[i] * c + channel, width), row)
            store(out, held * c + channel, row)

    return scatter


def owners(ctx: Context, ranks: Array, count: int, nanoseconds: float) -> list[int]:
    """Split range(count) into spans, one for each thread, that hold about as many of `ranks` each."""
    parts = ctx.parts(nanoseconds)
    if parts == 1 or not len(ranks):
        return [0, count]
    sample = np.sort(ranks[:: len(ranks) // 512 | 1])
    return sorted({0, count, *(int(sample[len(sample) * part // parts]) for part in range(1, parts))})


def scatter_rows(
    ctx: Context,
    depth: Array | None,
    source: Array,
    ranks_depth: Array | None,
    sources: Array | None,
    targets: Array,
    out: Array,
) -> None:
    """Zero `out`, then `out[targets[i]] += depth[ranks_depth[i]] * source[sources[i]]`, or `+= source[i]`."""
    c = out.shape[-1]
    if not out.size:
        return
    bounds = owners(ctx, targets, out.size // c, len(targets) * (1 + c / 12) + out.size / 8)
    args = (None if depth is None else depth.ravel(), source.ravel(), ranks_depth, sources, targets, out.ravel())

    def work(part: int) -> None:
        for width, start, stop in blocks(c):
            _scatter(width)(*args, c, start, stop, bounds[part], bounds[part + 1])

    ctx.each(len(bounds) - 1, work)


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
    out = ctx.buffer("out", (b, d, h, w, c))
    if ctx.prepared is None or depth is None:
        scatter_rows(ctx, depth, feat, ranks_depth, ranks_feat, ranks_bev, out)
        return (out,)
    large = out.nbytes > _CACHE_BYTES and c % 16 == 0  # streaming needs cells of whole cache lines
    if large and feat.size < c * len(ranks_bev) // 16:  # rows read that often are worth aligning
        aligned = ctx.buffer("feat", feat.shape)
        np.copyto(aligned, feat)
        feat = aligned
    # The same cells are written on every call, so the others keep the buffer's first zeros.
    args = (depth.ravel(), feat.ravel(), *ctx.prepared, out.ravel(), c)
    for width, start, stop in blocks(c):
        cost = len(ranks_bev) * (1 + (stop - start) / 24)
        ctx.split(len(ranks_bev), cost, _sum_sorted(width, large), *args, start, stop)
    return (out,)
