"""A Loop over chunks of centres, with a million pairs at once. Time is centres x points.

A step tests every pair, and TopK takes the first hits.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.chunks import empty_row, over_chunks
from onnx_bev._tracing import Term, Trace


def _first_hits(g: Trace, hit: Term, first: Term, end: Term, sample_num: int) -> Term:
    """The rows of the result, from `hit` `[centres, points]` and each centre's range of points."""
    points = hit.size(1)
    position = g.arange(points).to(np.int32)
    # A miss sorts after every point. So does a hit in a later item, as far as `end` is concerned.
    keys = g.Where(hit & (position >= first), position, points.to(np.int32))
    found, _ = g.TopK(keys, [sample_num], largest=0, outputs=2)
    real, local = found < end, found - first
    filler = g.Where(real.cut(0, 1, axis=1), local.cut(0, 1, axis=1), empty_row(g, sample_num))
    return g.Where(real, local, filler)


def build(g: Trace, *inputs: Term, max_radius: float, sample_num: int) -> list[Term]:
    with np.errstate(over="ignore"):
        limit = np.float32(max_radius) * np.float32(max_radius)

    def choose(distances: Term, first: Term, end: Term) -> list[Term]:
        return [_first_hits(g, distances < limit, first, end, sample_num)]

    return over_chunks(g, inputs, sample_num, [np.int32], choose)
