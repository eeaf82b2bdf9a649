"""A Loop over chunks of centres, with a million pairs at once. Time is centres x points.

A step tests every pair. One TopK takes the first candidates, and another each query's nearest.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.chunks import empty_row
from onnx_bev._ops.common.neighbourhoods.lowering import Chunk, over_neighbourhoods
from onnx_bev._ops.common.rows import Rows, with_spare_row
from onnx_bev._tracing import Term, Trace


def _first_candidates(g: Trace, chunk: Chunk, k: int, max_candidates: int) -> tuple[Term, Term]:
    """Each centre's columns of the chunk's points, at least k, and which of them are candidates."""
    fullest = g.ReduceMax(g.ReduceSum(chunk.is_candidate.to(np.int32), [1], keepdims=0))
    width = g.Max(g.Min(fullest.to(np.int64), [max_candidates]), [k])
    columns = chunk.points.size(1)
    miss = columns.to(np.int32)
    keys = g.Where(chunk.is_candidate, g.arange(columns).to(np.int32), miss)
    sorted_keys, found = g.TopK(keys, width, largest=0, outputs=2)
    return found, (sorted_keys < miss) & (g.arange(width) < max_candidates)


def build(
    g: Trace, *inputs: Term, k: int, max_distance: float, ball: int, max_candidates: int
) -> list[Term]:
    *geometry, queries = inputs
    per_center = queries.size(1)
    queries = with_spare_row(g, queries, 0.0, per_center, 3)

    def compute(chunk: Chunk) -> list[Term]:
        columns, is_real = _first_candidates(g, chunk, k, max_candidates)
        own_queries = queries.take(chunk.rows)
        dx, dy, dz = (
            chunk.points.take(axis).take(columns).new_axis(1) - own_queries.take([axis], axis=2)
            for axis in range(3)
        )
        distances = (dx * dx + dy * dy) + dz * dz
        counts = is_real.new_axis(1) & (distances < np.inf)
        dist2, places = g.TopK(g.Where(counts, distances, np.inf), [k], largest=0, outputs=2)

        centers, local = chunk.rows.size(), (columns - chunk.frame_starts).to(np.int32)
        found = g.GatherElements(local, places.reshape(centers, per_center * k), axis=1)
        found = found.reshape(centers, per_center, k)
        return [g.Where(dist2 < np.inf, found, empty_row(g, k)), dist2]

    most_candidates = g.Min(geometry[0].size(1), [max_candidates])
    return over_neighbourhoods(
        g,
        geometry,
        compute,
        [Rows(dtype, [per_center, k]) for dtype in (np.int32, np.float32)],
        max_distance=max_distance,
        ball=ball,
        padding=k,
        elements_per_center=per_center * (most_candidates + k),
    )
