"""Rotated NMS. A k-d tree finds the few kept boxes that can suppress the next one.

The tree's shape comes from all the centres, but a box counts toward its nodes' bounds only once it
is kept. So a huge box that is dropped costs the other boxes nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.kdtree import kd_order, leaf_count, span
from onnx_bev._compute.sorting import INDEX_BITS, sort_key
from onnx_bev._opdef import Array
from onnx_bev._ops.common.boxes.kernel import X, Y, area, iou, measure, reach

_LEAF_SIZE = 32
_DEEPEST = 64
_ROUNDING_MARGIN = 1 - 1e-9
_RIGHT, _TOP, _MINUS_LEFT, _MINUS_BOTTOM, _AREA = range(5)
"""The columns of a row of bounds. Two are negated, so that a union is the maximum of each."""


class _Tree(NamedTuple):
    """The kept boxes."""

    bounds: Array
    """For each node, the rectangle around its kept boxes, and the largest of their areas."""
    members: Array
    """A leaf's kept boxes are `members[starts[leaf] : ends[leaf]]`."""
    starts: Array
    ends: Array
    leaf_of: Array
    """The leaf in which each box belongs, kept or not."""


@helper
def _measure(boxes: Array, shapes: Array, bounds: Array) -> None:
    """Fill in each box's shape, as `iou` takes it, and its bounds."""
    for box in range(len(boxes)):
        measure(boxes, box, shapes)
        x, y = shapes[box, X], shapes[box, Y]
        reach_x, reach_y = reach(shapes, box)
        bounds[box, _RIGHT], bounds[box, _MINUS_LEFT] = x + reach_x, reach_x - x
        bounds[box, _TOP], bounds[box, _MINUS_BOTTOM] = y + reach_y, reach_y - y
        bounds[box, _AREA] = area(shapes, box)


@helper
def _assign_leaves(tree: _Tree, order: Array) -> None:
    leaves = len(tree.starts)
    for leaf in range(leaves):
        low, high = span(len(order), leaf, leaves)
        tree.starts[leaf] = tree.ends[leaf] = low
        for i in range(low, high):
            tree.leaf_of[np.uint64(order[i])] = leaf


@helper
def _may_suppress(others: Array, other: int, bounds: Array, box: int, least_area: float) -> bool:
    """Whether row `other` of `others`, a node's or a box's, meets the box and is large enough."""
    row, own = np.uint64(other), np.uint64(box)
    return (
        (others[row, _RIGHT] >= -bounds[own, _MINUS_LEFT])
        & (others[row, _MINUS_LEFT] >= -bounds[own, _RIGHT])
        & (others[row, _TOP] >= -bounds[own, _MINUS_BOTTOM])
        & (others[row, _MINUS_BOTTOM] >= -bounds[own, _TOP])
        & (others[row, _AREA] >= least_area)
    )


@helper
def _suppressed_in_leaf(
    tree: _Tree, leaf: int, shapes: Array, bounds: Array, box: int, threshold: float
) -> bool:
    for i in range(tree.starts[leaf], tree.ends[leaf]):
        other = tree.members[np.uint64(i)]
        if _may_suppress(bounds, other, bounds, box, 0.0) and iou(shapes, other, box) > threshold:
            return True
    return False


@helper
def _is_suppressed(
    tree: _Tree, shapes: Array, bounds: Array, box: int, threshold: float, stack: Array
) -> bool:
    leaves = len(tree.starts)
    own_leaf = tree.leaf_of[box]
    if _suppressed_in_leaf(tree, own_leaf, shapes, bounds, box, threshold):  # the likeliest place
        return True
    # An IoU is at most the smaller area over the larger. So a huge box need not visit small ones.
    least_area = bounds[box, _AREA] * threshold * _ROUNDING_MARGIN
    stack[0] = 1
    depth = 1
    while depth:
        depth -= 1
        node = stack[depth]
        if not _may_suppress(tree.bounds, node, bounds, box, least_area):
            continue
        if node < leaves:
            stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
            depth += 2
            continue
        leaf = node - leaves
        if leaf != own_leaf and _suppressed_in_leaf(tree, leaf, shapes, bounds, box, threshold):
            return True
    return False


@helper
def _insert(tree: _Tree, bounds: Array, box: int) -> None:
    leaf = tree.leaf_of[box]
    tree.members[tree.ends[leaf]] = box
    tree.ends[leaf] += 1
    node = len(tree.starts) + leaf
    while node:
        row = np.uint64(node)
        for column in range(5):
            tree.bounds[row, column] = max(tree.bounds[row, column], bounds[box, column])
        node //= 2


@kernel
def _suppress(boxes: Array, centers: Array, leaves: int, threshold: float, kept: Array) -> None:
    """Set `kept` for each of `boxes`, which come best first."""
    count = len(boxes)
    shapes = np.empty((count, 6))
    bounds = np.empty((count, 5))
    _measure(boxes, shapes, bounds)

    order = np.empty(count, np.int64)
    kd_order(centers, leaves, order)
    tree = _Tree(
        np.full((2 * leaves, 5), -np.inf),
        np.empty(count, np.int64),
        np.empty(leaves, np.int64),
        np.empty(leaves, np.int64),
        np.empty(count, np.int64),
    )
    _assign_leaves(tree, order)

    stack = np.empty(_DEEPEST, np.int64)
    for box in range(count):
        if bounds[box, _AREA] == 0:  # it overlaps nothing
            kept[box] = True
            continue
        kept[box] = not _is_suppressed(tree, shapes, bounds, box, threshold, stack)
        if kept[box]:
            _insert(tree, bounds, box)


def _best_first(scores: Array) -> Array:
    """A stable argsort by falling score. NumPy sorts plain integers with SIMD, but not stably."""
    negated = np.float32(0) - scores  # unlike `-scores`, this turns both zeros into 0.0
    keys = sort_key(negated.view(np.int32).astype(np.int64), np.arange(len(scores)))
    return np.sort(keys) & INDEX_BITS


def run(ctx: Context, boxes: Array, scores: Array, *, iou_threshold: float) -> tuple[Array]:
    ranking = _best_first(scores)
    if iou_threshold == 1:  # no IoU is above 1, and piled-up boxes would cost a test for every pair
        return (ranking,)
    ranked = boxes.take(ranking, axis=0)
    centers = np.ascontiguousarray(ranked[:, :2].T)
    kept = np.empty(len(boxes), bool)
    _suppress(ranked, centers, leaf_count(len(boxes), _LEAF_SIZE), iou_threshold, kept)
    return (ranking[kept],)
