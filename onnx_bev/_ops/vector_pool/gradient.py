"""The gradient of vector pooling's features, for training in PyTorch. It is no node of the domain.

Many centres add to one point's row. One thread does it all, so that the sums have one order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import kernel
from onnx_bev._opdef import Array
from onnx_bev._ops.common.neighbourhoods.kernel import Part, find_group, new_search, over_frames
from onnx_bev._ops.vector_pool.kernel import CELL, PLACE, Rule, accept, rule_of


@kernel
def _spread(xyz: Array, centers: Array, part: Part, rule: Rule, grad: Array, sums: Array) -> None:
    """Share the gradient of each cell of the part's centres between the cell's points."""
    search = new_search(xyz, centers, part, rule.radius)
    accepted = np.empty((part.end_point - part.first_point, 2), np.uint32)
    counts = np.empty(grad.shape[1], np.int32)
    leaf = 0
    while leaf < search.leaves:
        group = find_group(search, leaf)
        for place in range(group.start, group.stop):
            row = np.uint64(search.rows[place])
            for entry in range(accept(search, group, row, rule, counts, accepted)):
                point = search.lists[group.level, accepted[entry, PLACE]]
                cell = accepted[entry, CELL]
                share = np.float32(1) / np.float32(counts[cell])
                for channel in range(sums.shape[1]):
                    sums[point, channel] += grad[row, cell, channel] * share
        leaf = group.next_leaf


def gradient(grad: Array, inputs: Sequence[Array], **attrs: Any) -> Array:
    """`[N, C]`, from that of `pooled`, and the first four inputs of a call that was checked."""
    sums = np.zeros((inputs[0].shape[1], grad.shape[2]), np.float32)
    over_frames(Context(threads=1), inputs, 0, _spread, rule_of(**attrs), grad, sums)
    return sums
