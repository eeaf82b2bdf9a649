"""One Gather and one MatMul for each corner, so the levels' number and sizes may stay dynamic."""

from __future__ import annotations

import itertools

import numpy as np

from onnx_bev._tracing import Term, Trace


def build(g: Trace, value: Term, shapes: Term, starts: Term, locations: Term, weights: Term) -> list[Term]:
    batch, keys, heads, c = (value.size(axis) for axis in range(4))
    queries, samples = weights.size(1), weights.size(3) * weights.size(4)
    rows = g.Concat(g.full([1, c], 0.0), g.Flatten(value, axis=3), axis=0)  # row 0 serves corners off the level
    h, w = (shapes.take([axis], axis=1) for axis in range(2))
    x = locations.take(0, axis=5) * w.to(np.float32) - 0.5
    y = locations.take(1, axis=5) * h.to(np.float32) - 0.5
    first_keys = (g.arange(batch) * keys).new_axis(1, 2, 3, 4) + starts.to(np.int64).new_axis(1)
    first_rows = first_keys * heads + (g.arange(heads) + 1).new_axis(1, 2)

    def neighbours(position: Term, size: Term) -> list[tuple[Term, Term, Term]]:
        """The cell on each side of a position: whether it is on the level, its index, and its share."""
        low = g.Floor(position)
        sides = []
        for cell, share in ((low, 1.0 - (position - low)), (low + 1.0, position - low)):
            inside = (cell >= 0.0) & (cell < size.to(np.float32))
            sides.append((inside, g.Where(inside, cell, 0.0).to(np.int64), share))
        return sides

    sums = []
    for (in_y, row, share_y), (in_x, column, share_x) in itertools.product(neighbours(y, h), neighbours(x, w)):
        inside = in_y & in_x
        index = g.Where(inside, first_rows + (row * w.to(np.int64) + column) * heads, 0)
        share = g.Where(inside, share_y * share_x * weights, 0.0)
        groups = batch * queries * heads
        sums.append(g.MatMul(share.reshape(groups, 1, samples), rows.take(index.reshape(groups, samples))))
    return [g.Sum(*sums).reshape(batch, queries, heads * c)]
