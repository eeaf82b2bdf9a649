"""Furthest point sampling on a k-d tree, with exactly the plain algorithm's result.

Each node knows its bounding box and its furthest point. A new sample skips every node whose box is
no nearer than that point's distance. Rounding is monotonic, so the float32 distance to a box never
exceeds the float32 distance to a point in it.

Squared distances are never negative or NaN, and such floats sort like their bits read as int32.
They are kept in that form, since LLVM vectorises a loop that seeks the greatest integer, but not
one that seeks the greatest float.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.kdtree import kd_order, leaf_count, span
from onnx_bev._opdef import Array

_LEAF_SIZE = 192
_SLOT_MULTIPLE = 32
"""A leaf repeats its last point up to a multiple of this, so that its loops are whole vectors."""
_DEFAULT_DISTANCE = 1e10
_INT32_MAX = 0x7FFFFFFF
_ZERO = np.float32(0)
_LEAST, _GREATEST = 0, 3  # where each corner starts in a row of `_Tree.boxes`


class _Tree(NamedTuple):
    """The first five arrays are `[leaves, slots]`, and the others have a row for each node."""

    xs: Array
    ys: Array
    zs: Array
    ids: Array
    """Each point's index in the input."""
    nearest: Array
    """The bits of each point's least squared distance to the samples so far."""
    boxes: Array
    furthest: Array
    """The greatest `_rank` among the node's points."""


@helper
def _distance_bits(dx: Any, dy: Any, dz: Any) -> Any:
    return np.float32((dx * dx + dy * dy) + dz * dz).view(np.int32)


@helper
def _rank(distance_bits: Any, index: Any) -> Any:
    """An int64 that is greatest for the furthest point, and for the lowest index on a tie."""
    return np.int64(distance_bits) << 32 | (_INT32_MAX - index)


@helper
def _index_in(rank: int) -> int:
    return _INT32_MAX - (rank & _INT32_MAX)


@helper
def _fill_leaves(tree: _Tree, points: Array, order: Array, distances: Array) -> None:
    leaves, slots = tree.ids.shape
    boxes = tree.boxes
    for leaf in range(leaves):
        low, high = span(len(order), leaf, leaves)
        node = leaves + leaf
        for axis in range(3):
            boxes[node, _LEAST + axis] = np.inf
            boxes[node, _GREATEST + axis] = -np.inf
        for slot in range(slots):
            point = np.uint64(order[min(low + slot, high - 1)])
            tree.xs[leaf, slot] = points[0, point]
            tree.ys[leaf, slot] = points[1, point]
            tree.zs[leaf, slot] = points[2, point]
            tree.ids[leaf, slot] = point
            # `abs` turns -0.0, whose bits are negative, into 0.0.
            tree.nearest[leaf, slot] = np.float32(abs(distances[point])).view(np.int32)
            for axis in range(3):
                value = points[axis, point]
                boxes[node, _LEAST + axis] = min(boxes[node, _LEAST + axis], value)
                boxes[node, _GREATEST + axis] = max(boxes[node, _GREATEST + axis], value)


@helper
def _bound_parents(boxes: Array) -> None:
    for parent in range(len(boxes) // 2 - 1, 0, -1):
        left, right = 2 * parent, 2 * parent + 1
        for axis in range(3):
            least, greatest = _LEAST + axis, _GREATEST + axis
            boxes[parent, least] = min(boxes[left, least], boxes[right, least])
            boxes[parent, greatest] = max(boxes[left, greatest], boxes[right, greatest])


@helper
def _gap(boxes: Array, node: Any, axis: int, value: Any) -> Any:
    """How far `value` lies outside a node's box along one axis."""
    below = boxes[node, _LEAST + axis] - value
    above = value - boxes[node, _GREATEST + axis]
    return max(max(below, above), _ZERO)


@helper
def _find_affected(tree: _Tree, x: Any, y: Any, z: Any, queue: Array) -> tuple[int, int]:
    """Queue the nodes in which a sample may lower a distance, level by level.

    Returns where the leaves start in the queue, and its length.
    """
    leaves = len(tree.ids)
    queue[0] = 1
    done, queued = 0, 1
    while done < queued and queue[done] < leaves:
        for side in range(2):
            node = np.uint32(2 * queue[done] + side)
            dx = _gap(tree.boxes, node, 0, x)
            dy = _gap(tree.boxes, node, 1, y)
            dz = _gap(tree.boxes, node, 2, z)
            # The test is unpredictable, so write the node anyway and advance only if it passes.
            queue[np.uint64(queued)] = node
            queued += _distance_bits(dx, dy, dz) < tree.furthest[node] >> 32
        done += 1
    return done, queued


@helper
def _update_leaf(tree: _Tree, leaf: Any, x: Any, y: Any, z: Any) -> Any:
    """Lower the distances in a leaf for a new sample, and return its furthest point's rank."""
    xs, ys, zs, ids, nearest, _, _ = tree
    slots = ids.shape[1]
    greatest = np.int32(0)
    for slot in range(slots):
        distance = _distance_bits(xs[leaf, slot] - x, ys[leaf, slot] - y, zs[leaf, slot] - z)
        distance = min(distance, nearest[leaf, slot])
        nearest[leaf, slot] = distance
        greatest = max(greatest, distance)
    lowest_id = np.int32(_INT32_MAX)
    for slot in range(slots):
        # All ones, which no index exceeds, for a point that is not among the furthest. With a
        # conditional here, the loop would not be vectorised.
        excluded = np.int32(_INT32_MAX * (nearest[leaf, slot] != greatest))
        lowest_id = min(lowest_id, np.int32(ids[leaf, slot] | excluded))
    return _rank(greatest, lowest_id)


@helper
def _next_sample(tree: _Tree, x: Any, y: Any, z: Any, queue: Array) -> int:
    """Record a sample at (x, y, z), and return the point that is now furthest from all samples."""
    leaves, furthest = len(tree.ids), tree.furthest
    first_leaf, queued = _find_affected(tree, x, y, z, queue)
    for position in range(first_leaf, queued):
        node = queue[position]
        furthest[node] = _update_leaf(tree, np.uint32(node - leaves), x, y, z)
    for position in range(first_leaf - 1, -1, -1):  # children before their parents
        node = queue[position]
        furthest[node] = max(furthest[np.uint32(2 * node)], furthest[np.uint32(2 * node + 1)])
    return _index_in(furthest[1])


@kernel
def _sample(
    point_xyz: Array, nearest_temp: Array | None, leaves: int, index: Array, start: int, stop: int
) -> None:
    """Fill rows [start, stop) of `index`."""
    count = point_xyz.shape[2]
    fullest_leaf = (count + leaves - 1) // leaves
    slots = (fullest_leaf + _SLOT_MULTIPLE - 1) & -_SLOT_MULTIPLE
    tree = _Tree(
        np.empty((leaves, slots), np.float32),
        np.empty((leaves, slots), np.float32),
        np.empty((leaves, slots), np.float32),
        np.empty((leaves, slots), np.int32),
        np.empty((leaves, slots), np.int32),
        np.empty((2 * leaves, 6), np.float32),
        np.empty(2 * leaves, np.int64),
    )
    order = np.empty(count, np.int64)
    queue = np.empty(2 * leaves, np.uint32)
    distances = np.full(count, _DEFAULT_DISTANCE, np.float32)

    for item in range(start, stop):
        points = point_xyz[item]
        if nearest_temp is not None:
            for point in range(count):
                distances[point] = nearest_temp[item, point]
        kd_order(points, leaves, order)
        _fill_leaves(tree, points, order, distances)
        _bound_parents(tree.boxes)
        # These bits are above infinity's, so the first sample reaches every leaf.
        tree.furthest[:] = _rank(_INT32_MAX, 0)

        taken = 0
        index[item, 0] = taken
        for step in range(1, index.shape[1]):
            taken = _next_sample(tree, points[0, taken], points[1, taken], points[2, taken], queue)
            index[item, step] = taken


def run(
    ctx: Context, point_xyz: Array, nearest_temp: Array | None, *, num_points: int
) -> tuple[Array]:
    batch, _, count = point_xyz.shape
    index = np.empty((batch, num_points), np.int32)
    leaves = leaf_count(count, _LEAF_SIZE)
    nanoseconds = batch * (50 * count + 300 * num_points)
    ctx.split(batch, nanoseconds, _sample, point_xyz, nearest_temp, leaves, index)
    return (index,)
