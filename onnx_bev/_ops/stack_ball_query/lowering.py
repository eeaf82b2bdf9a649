"""Loops over chunks of nearby centres, each against the points near it. TopK takes the first hits.

A hit scores the number of points from it to the end of `xyz`, and a miss scores 0. So the highest
scores are the first hits, and each tells which point it is.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.rows import Rows, filled_up
from onnx_bev._ops.common.strips import Pairs, Strips, check_counts
from onnx_bev._tracing import Term, Trace

check = check_counts


def build(
    g: Trace, *inputs: Term, max_radius: float, sample_num: int, min_radius: float = 0.0
) -> list[Term]:
    with np.errstate(over="ignore"):
        inner, outer = np.array([min_radius, max_radius], np.float32) ** 2
    strips = Strips(g, inputs)

    def highest_scores(pairs: Pairs) -> list[Term]:
        distances = pairs.squared_distances()
        hit = (distances < outer) & pairs.same_frame
        if inner:
            hit = hit & ((distances >= inner) | distances.equals(0.0))
        scores = hit.to(np.int32) * (strips.point_count - pairs.points).to(np.int32)
        return g.TopK(scores, [sample_num], outputs=2)[:1]

    (scores,) = strips.search(
        max_radius, highest_scores, [Rows(np.int32, [sample_num])], sample_num
    )
    found = scores > np.int32(0)
    local = strips.point_count.to(np.int32) - strips.first_points() - scores
    return [filled_up(g, local, found, sample_num)]
