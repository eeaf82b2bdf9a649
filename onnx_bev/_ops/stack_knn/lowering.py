"""A Loop over chunks of centres, with a million pairs at once. Time is centres x points.

A step is TopK over all distances. A tie goes to the lower index.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.chunks import empty_row, over_chunks
from onnx_bev._tracing import Term, Trace


def build(g: Trace, *inputs: Term, k: int) -> list[Term]:
    def choose(distances: Term, first: Term, end: Term) -> list[Term]:
        position = g.arange(distances.size(1)).to(np.int32)
        counts = (position >= first) & (position < end) & (distances < np.inf)
        dist2, found = g.TopK(g.Where(counts, distances, np.inf), [k], largest=0, outputs=2)
        return [g.Where(dist2 < np.inf, found.to(np.int32) - first, empty_row(g, k)), dist2]

    return over_chunks(g, inputs, k, [np.int32, np.float32], choose)
