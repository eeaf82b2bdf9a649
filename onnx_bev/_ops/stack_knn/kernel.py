"""Nearest neighbours on a k-d tree, with exactly the plain algorithm's result.

A candidate is an int64 with the bits of its squared distance above its index. Such distances are
never negative, so candidates sort by distance and then by index. Rounding is monotonic, so a node's
box and least index give a candidate that none of its points can beat.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.kdtree import kd_order, leaf_count, span
from onnx_bev._compute.simd import highest_bit, less, load, splat, store
from onnx_bev._compute.sorting import INDEX_BITS
from onnx_bev._opdef import Array

_SLOTS = 32
"""The most points in a leaf. Spare slots hold NaN, which is never near."""
_INFINITY_BITS = 0x7F800000
_NOBODY = _INFINITY_BITS << 32
_DEEPEST = 64
_ZERO = np.float32(0)
_LEAST, _GREATEST = 0, 3  # where each corner starts in a row of `_Tree.boxes`


class _Tree(NamedTuple):
    coordinates: Array
    """`[leaves, 3, slots]`."""
    ids: Array
    """`[leaves, slots]`, each point's index in its item."""
    boxes: Array
    least_ids: Array
    """For each node. With many equal points, it ends the search at the first k of them."""


@kernel
def _fill(
    points: Array,
    ids: Array,
    order: Array,
    coordinates: Array,
    leaf_ids: Array,
    boxes: Array,
    least_ids: Array,
) -> None:
    leaves = len(leaf_ids)
    for leaf in range(leaves):
        low, high = span(len(order), leaf, leaves)
        node = leaves + leaf
        for slot in range(high - low):
            point = np.uint64(order[low + slot])
            leaf_ids[leaf, slot] = ids[point]
            least_ids[node] = min(least_ids[node], ids[point])
            for axis in range(3):
                value = coordinates[leaf, axis, slot] = points[axis, point]
                boxes[node, _LEAST + axis] = min(boxes[node, _LEAST + axis], value)
                boxes[node, _GREATEST + axis] = max(boxes[node, _GREATEST + axis], value)
    for parent in range(leaves - 1, 0, -1):
        left, right = 2 * parent, 2 * parent + 1
        least_ids[parent] = min(least_ids[left], least_ids[right])
        for axis in range(3):
            least, greatest = _LEAST + axis, _GREATEST + axis
            boxes[parent, least] = min(boxes[left, least], boxes[right, least])
            boxes[parent, greatest] = max(boxes[left, greatest], boxes[right, greatest])


def _build(points: Array) -> _Tree:
    """A tree of the finite ones among `points` `[3, n]`."""
    is_finite = np.isfinite(points).all(axis=0)
    ids = np.flatnonzero(is_finite)
    points = np.ascontiguousarray(points if is_finite.all() else points[:, ids])
    leaves = leaf_count(len(ids), _SLOTS)
    order = np.empty(len(ids), np.int64)
    kd_order(points, leaves, order)
    tree = _Tree(
        coordinates=np.full((leaves, 3, _SLOTS), np.nan, np.float32),
        ids=np.zeros((leaves, _SLOTS), np.int32),
        boxes=np.empty((2 * leaves, 6), np.float32),
        least_ids=np.full(2 * leaves, 2**31 - 1, np.int32),
    )
    tree.boxes[:, :_GREATEST], tree.boxes[:, _GREATEST:] = np.inf, -np.inf
    _fill(points, ids, order, *tree)
    return tree


@helper
def _candidate(distance: Any, index: Any) -> Any:
    return np.int64(np.float32(distance).view(np.int32)) << 32 | index


@helper
def _gap(boxes: Array, node: Any, axis: int, value: Any) -> Any:
    below = boxes[node, _LEAST + axis] - value
    above = value - boxes[node, _GREATEST + axis]
    return max(max(below, above), _ZERO)


@helper
def _best_possible(tree: _Tree, node: Any, x: Any, y: Any, z: Any) -> Any:
    boxes = tree.boxes
    dx, dy, dz = _gap(boxes, node, 0, x), _gap(boxes, node, 1, y), _gap(boxes, node, 2, z)
    return _candidate((dx * dx + dy * dy) + dz * dz, tree.least_ids[node])


@helper
def _insert(best: Array, candidate: Any) -> None:
    """Put a candidate into the sorted `best`, from which the last drops out.

    Each place takes the middle one of its neighbour before, itself and the candidate. That needs no
    branch, where a search for the place would be mispredicted every time.
    """
    before = np.int64(-1)
    for place in range(len(best)):
        held = best[place]
        best[place] = max(before, min(held, candidate))
        before = held


@helper
def _scan_leaf(tree: _Tree, leaf: Any, x: Any, y: Any, z: Any, best: Array, scratch: Array) -> None:
    start, last = leaf * 3 * _SLOTS, len(best) - 1
    dx = load(tree.coordinates, start, _SLOTS) - splat(x, _SLOTS)
    dy = load(tree.coordinates, start + _SLOTS, _SLOTS) - splat(y, _SLOTS)
    dz = load(tree.coordinates, start + 2 * _SLOTS, _SLOTS) - splat(z, _SLOTS)
    distances = (dx * dx + dy * dy) + dz * dz
    store(scratch, 0, distances)
    # The next float above the k-th distance, since a tie may win by its index.
    limit = np.int32(min((best[last] >> 32) + 1, _INFINITY_BITS)).view(np.float32)
    near = less(distances, splat(limit, _SLOTS))
    while near:
        slot = highest_bit(near)
        near ^= 1 << slot
        _insert(best, _candidate(scratch[np.uint64(slot)], tree.ids[leaf, np.uint64(slot)]))


@helper
def _search(tree: _Tree, x: Any, y: Any, z: Any, best: Array, stack: Array, scratch: Array) -> None:
    """Go down to the nearer child each time, and come back for the others while they may win."""
    leaves, last = len(tree.ids), len(best) - 1
    stack[0, 0], stack[0, 1] = 1, 0
    waiting = 1
    while waiting:
        waiting -= 1
        node, bound = stack[waiting, 0], stack[waiting, 1]
        while bound < best[last] and node < leaves:
            left = _best_possible(tree, np.uint64(2 * node), x, y, z)
            right = _best_possible(tree, np.uint64(2 * node + 1), x, y, z)
            node, bound = 2 * node + (right < left), min(left, right)
            stack[waiting, 0], stack[waiting, 1] = node ^ 1, max(left, right)
            waiting += max(left, right) < best[last]
        if bound < best[last]:
            _scan_leaf(tree, node - leaves, x, y, z, best, scratch)


@kernel
def _query(
    coordinates: Array,
    ids: Array,
    boxes: Array,
    least_ids: Array,
    centers: Array,
    idx: Array,
    dist2: Array,
    start: int,
    stop: int,
) -> None:
    tree = _Tree(coordinates, ids, boxes, least_ids)
    distance_bits = dist2.view(np.int32)
    best = np.empty(idx.shape[1], np.int64)
    stack, scratch = np.empty((_DEEPEST, 2), np.int64), np.empty(_SLOTS, np.float32)
    for row in range(start, stop):
        x, y, z = centers[row, 0], centers[row, 1], centers[row, 2]
        best[:] = _NOBODY
        if np.isfinite(x) and np.isfinite(y) and np.isfinite(z):
            _search(tree, x, y, z, best, stack, scratch)
        for place in range(len(best)):
            idx[row, place] = best[place] & INDEX_BITS
            distance_bits[row, place] = best[place] >> 32
        if best[0] == _NOBODY:
            idx[row, 0] = -1


def run(
    ctx: Context, xyz: Array, centers: Array, point_counts: Array, center_counts: Array, *, k: int
) -> tuple[Array, Array]:
    idx = ctx.buffer("idx", (len(centers), k), np.int32)
    dist2 = ctx.buffer("dist2", idx.shape)
    first_point = first_center = 0
    for points, count in zip(point_counts.tolist(), center_counts.tolist(), strict=True):
        if count:
            tree = _build(xyz[:, first_point : first_point + points])
            rows = slice(first_center, first_center + count)
            arrays = (*tree, centers[rows], idx[rows], dist2[rows])
            ctx.split(count, count * (200 + 50 * k), _query, *arrays, per_thread=4)
        first_point, first_center = first_point + points, first_center + count
    return idx, dist2
