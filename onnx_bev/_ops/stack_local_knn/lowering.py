"""Loops over chunks of nearby centres, each against the points near it, with two TopK.

One takes a centre's first candidates, and the other each query's nearest among those.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.neighbourhoods.lowering import SLACK, are_candidates
from onnx_bev._ops.common.rows import Rows, empty_row, first_true, with_spare_row
from onnx_bev._ops.common.strips import Pairs, Strips, check_counts
from onnx_bev._tracing import Term, Trace

check = check_counts


def _first_candidates(
    g: Trace, is_candidate: Term, k: int, max_candidates: int
) -> tuple[Term, Term]:
    """Each centre's columns of `is_candidate`, at least k, and which of them are candidates."""
    fullest = g.ReduceMax(g.ReduceSum(is_candidate.to(np.int32), [1], keepdims=0))
    width = g.Max(g.Min(fullest.to(np.int64), [max_candidates]), [k])
    columns, is_real = first_true(g, is_candidate, width)
    return columns, is_real & (g.arange(width) < max_candidates)


def build(
    g: Trace, *inputs: Term, k: int, max_distance: float, ball: int, max_candidates: int
) -> list[Term]:
    *geometry, queries = inputs
    strips, per_center = Strips(g, geometry), queries.size(1)
    queries = with_spare_row(g, queries, 0.0, per_center, 3)

    def nearest(pairs: Pairs) -> list[Term]:
        is_candidate = are_candidates(g, pairs, max_distance, ball)
        columns, is_real = _first_candidates(g, is_candidate, k, max_candidates)
        points, own_queries = pairs.points.take(columns), queries.take(pairs.centers)
        dx, dy, dz = (
            coordinates.take(points).new_axis(1) - own_queries.take([axis], axis=2)
            for axis, coordinates in enumerate(strips.points)
        )
        distances = (dx * dx + dy * dy) + dz * dz
        counts = is_real.new_axis(1) & (distances < np.inf)
        dist2, places = g.TopK(g.Where(counts, distances, np.inf), [k], largest=0, outputs=2)

        centers = pairs.centers.size()
        places = places.reshape(centers, per_center * k)
        found = g.GatherElements(points.to(np.int32), places, axis=1)
        return [found.reshape(centers, per_center, k), dist2]

    def elements_per_center(points: Term) -> Term:
        return points + per_center * (g.Min(points, [max_candidates]) + k)

    results = [Rows(dtype, [per_center, k]) for dtype in (np.int32, np.float32)]
    found, dist2 = strips.search(max_distance * SLACK, nearest, results, k, elements_per_center)
    local = found - strips.first_points().new_axis(1)
    return [g.Where(dist2 < np.inf, local, empty_row(g, k)), dist2]
