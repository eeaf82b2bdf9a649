"""One Gather and one MatMul for each corner. Memory grows with samples x channels.

That lets the levels stay dynamic.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Term, Trace


class _Side(NamedTuple):
    """The pixel on one side of each sample, along one axis."""

    exists: Term
    pixel: Term
    share: Term


def _sides(g: Trace, location: Term, size: Term) -> list[_Side]:
    size = size.to(np.float32)
    position = location * size - 0.5
    before = g.Floor(position)
    fraction = position - before
    sides = []
    for pixel, share in ((before, 1.0 - fraction), (before + 1.0, fraction)):
        exists = (pixel >= 0.0) & (pixel < size)
        sides.append(_Side(exists, g.Where(exists, pixel, 0.0).to(np.int64), share))
    return sides


def check(checks: RunChecks) -> None:
    keys = checks.g.vector(checks.sizes["K"])
    shapes = checks.passed(checks.inputs["value_spatial_shapes"]).to(np.int64)
    starts = checks.passed(checks.inputs["value_level_start_index"]).to(np.int64)
    h, w = shapes.take(0, axis=1), shapes.take(1, axis=1)
    may_overflow = h.to(np.float32) * w.to(np.float32) > keys.to(np.float32) * 1.5
    areas = checks.g.Where((h < 0) | (w < 0) | may_overflow, -1, h * w)
    message = "input 'value_spatial_shapes' must hold levels that add up to the keys of 'value'"
    checks.require_sum(areas, keys, message)
    message = "input 'value_level_start_index' must keep each level within the keys of 'value'"
    checks.refuse((starts < 0) | (starts > keys - areas), message)


def build(
    g: Trace, value: Term, shapes: Term, starts: Term, locations: Term, weights: Term
) -> list[Term]:
    batch, keys, heads, c = (value.size(axis) for axis in range(4))
    queries = weights.size(1)
    groups = batch * queries * heads
    samples = weights.size(3) * weights.size(4)

    # One row for each head of each key, after a row of zeros for the corners off the level.
    rows = g.Concat(g.full([1, c], 0.0), g.Flatten(value, axis=3), axis=0)
    # These broadcast against [B, Q, heads, L, P].
    h, w = shapes.take([0], axis=1), shapes.take([1], axis=1)
    first_keys = (g.arange(batch) * keys).new_axis(1, 2, 3, 4) + starts.to(np.int64).new_axis(1)
    first_rows = first_keys * heads + (g.arange(heads) + 1).new_axis(1, 2)

    along_x = _sides(g, locations.take(0, axis=5), w)
    along_y = _sides(g, locations.take(1, axis=5), h)
    sums = []
    for y, x in itertools.product(along_y, along_x):
        exists = y.exists & x.exists
        pixel = y.pixel * w.to(np.int64) + x.pixel
        index = g.Where(exists, first_rows + pixel * heads, 0).reshape(groups, samples)
        share = g.Where(exists, y.share * x.share * weights, 0.0).reshape(groups, 1, samples)
        sums.append(g.MatMul(share, rows.take(index)))
    return [g.Sum(*sums).reshape(batch, queries, heads * c)]
