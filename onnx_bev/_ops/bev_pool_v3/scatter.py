"""Adding weighted rows to target rows, for ranks in any order. The gradient uses this too."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._compute.simd import blocks, load, multiply_add, splat, store
from onnx_bev._opdef import Array

_SAMPLES = 512
"""About how many ranks are looked at to balance the threads."""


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
        """Add up the target rows in [low, high).

        Neighbouring ranks often have the same target, so the `held` row stays in registers until
        another one is needed.
        """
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
    """Cut range(count) into a span for each thread, with about as many of `ranks` in each.

    Returns the bounds of the spans. Each thread reads all ranks and handles those in its span, so
    no two threads add to one element.
    """
    parts = ctx.parts(nanoseconds)
    if parts == 1 or not len(ranks):
        return [0, count]
    sample = np.sort(ranks[:: len(ranks) // _SAMPLES | 1])
    quantiles = [int(sample[len(sample) * part // parts]) for part in range(1, parts)]
    return sorted({0, *quantiles, count})


def scatter_rows(
    ctx: Context,
    depth: Array | None,
    source: Array,
    ranks_depth: Array | None,
    sources: Array | None,
    targets: Array,
    out: Array,
) -> None:
    """Zero `out`, then `out[targets[i]] += depth[ranks_depth[i]] * source[sources[i]]`.

    Without depth it is `out[targets[i]] += source[i]`.
    """
    if not out.size:
        return
    c = out.shape[-1]
    nanoseconds = len(targets) * (1 + c / 12) + out.size / 8
    bounds = owners(ctx, targets, out.size // c, nanoseconds)
    weights = None if depth is None else depth.ravel()
    args = (weights, source.ravel(), ranks_depth, sources, targets, out.ravel(), c)

    def work(part: int) -> None:
        for width, start, stop in blocks(c):
            _scatter(width)(*args, start, stop, bounds[part], bounds[part + 1])

    ctx.each(len(bounds) - 1, work)
