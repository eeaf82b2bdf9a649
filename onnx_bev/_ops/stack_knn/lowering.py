"""Loops over chunks of nearby centres, each against the points near it, with TopK. They run twice.

The first search guesses how far to reach. The true neighbours are no further than any `k` that it
finds, so that is how far the second search must reach. A bad guess costs only time.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.rows import Rows, empty_row
from onnx_bev._ops.common.strips import Pairs, Strips, check_counts
from onnx_bev._tracing import Term, Trace

check = check_counts

_ROUNDING = 1.0001
_UNDERFLOW = 1e-18
"""The square of a smaller offset may be rounded to zero."""


def build(g: Trace, *inputs: Term, k: int) -> list[Term]:
    def nearest(pairs: Pairs) -> list[Term]:
        distances = pairs.squared_distances()
        distances = g.Where(pairs.same_frame & (distances < np.inf), distances, np.inf)
        dist2, places = g.TopK(distances, [k], largest=0, outputs=2)
        return [dist2, pairs.points.to(np.int32).take(places)]

    strips, results = Strips(g, inputs), [Rows(np.float32, [k]), Rows(np.int32, [k])]
    guess = g.Sqrt(strips.area() * float(k) / strips.point_count.to(np.float32))
    bounds, _ = strips.search(guess, nearest, results, k)
    reach = g.Sqrt(bounds.take(k - 1, axis=1)) * _ROUNDING + _UNDERFLOW
    dist2, points = strips.search(reach, nearest, results, k)
    return [g.Where(dist2 < np.inf, points - strips.first_points(), empty_row(g, k)), dist2]
