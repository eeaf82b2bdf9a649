"""Unique and ScatterElements, with an int64 index for each element of `feats`."""

from __future__ import annotations

import numpy as np

from onnx_bev._tracing import Term, Trace


def build(g: Trace, feats: Term, coors: Term, *, reduce_type: str) -> list[Term]:
    # Dropped points get a row of -1, which sorts first. One more such point makes sure that voxel
    # 0 is always theirs, and that no tensor is empty.
    channels = feats.size(1)
    feats = g.Concat(g.full([1, channels], 0.0), feats, axis=0)
    coors = g.Concat(g.full([1, coors.size(1)], -1), coors.to(np.int64), axis=0)
    coors = g.Where(g.ReduceMin(coors, [1]) < 0, -1, coors)
    voxel_coors, _, voxel_of_point, counts = g.Unique(coors, axis=0, sorted=1, outputs=4)

    places = g.Expand(voxel_of_point.new_axis(1), g.Shape(feats))
    if reduce_type == "max":
        lowest = g.full([counts.size(), channels], -np.inf)
        numbers = g.Where(g.IsNaN(feats), -np.inf, feats)
        reduced = g.ScatterElements(lowest, places, numbers, reduction="max")
    else:
        zeros = g.full([counts.size(), channels], 0.0)
        reduced = g.ScatterElements(zeros, places, feats, reduction="add")
    if reduce_type == "mean":
        reduced = reduced / counts.to(np.float32).new_axis(1)

    integers = (voxel_coors, voxel_of_point - 1, counts)
    return [reduced.cut(1), *(result.cut(1).to(np.int32) for result in integers)]
