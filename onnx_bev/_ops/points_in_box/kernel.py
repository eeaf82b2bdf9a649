"""Each point walks down a k-d tree of its frame's boxes, and tests a leaf's boxes at once.

A step goes down four levels, and tests the 16 nodes there at once: those below node k are 16k to
16k + 15. A node knows its lowest box. So once a point is in a box, it skips every node with only
later ones, and boxes that pile up on one object cost little.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.kdtree import kd_order, leaf_count, span
from onnx_bev._compute.simd import highest_bit, less, load, splat
from onnx_bev._opdef import Array

_LEAF_SIZE = 16
_LEVELS = 4
_FAN = 2**_LEVELS
_MOST_WAITING = _FAN * 32 // _LEVELS
_NOBODY = 2**31 - 1
_SLACK = 1e-5
"""Bounds are wider than their box by this share of its size: far more than float32 rounds by."""

_X, _Y, _Z, _HALF_X, _HALF_Y, _HALF_Z, _COS, _SIN = range(8)
_FIELDS = 8


class _Trees(NamedTuple):
    """A tree for each frame. They all have one shape."""

    bounds: Array
    """`[frames, 2, 3, nodes]`: the least and the greatest x, y, z that a node's boxes reach."""
    lowest: Array
    """`[frames, nodes]`: each node's lowest box."""
    members: Array
    """`[frames, leaves, _LEAF_SIZE]`: each leaf's boxes, the highest first."""
    shapes: Array
    """`[frames, leaves, _FIELDS, _LEAF_SIZE]`. A spare place is NaN, and so holds no point."""


@helper
def _set_shape(shapes: Array, place: int, boxes: Array, box: int) -> None:
    for axis in range(3):
        shapes[_X + axis, place] = boxes[axis, box]
        shapes[_HALF_X + axis, place] = boxes[3 + axis, box] / np.float32(2)
    yaw = np.float64(boxes[6, box])
    shapes[_COS, place], shapes[_SIN, place] = math.cos(yaw), math.sin(yaw)


@helper
def _widen(bounds: Array, node: int, shapes: Array, place: int, margin: float) -> None:
    """Make a leaf's bounds cover one more box."""
    half_x = abs(np.float64(shapes[_HALF_X, place])) + margin
    half_y = abs(np.float64(shapes[_HALF_Y, place])) + margin
    half_z = abs(np.float64(shapes[_HALF_Z, place]))
    cos, sin = abs(shapes[_COS, place]), abs(shapes[_SIN, place])
    reaches = half_x * cos + half_y * sin, half_x * sin + half_y * cos, half_z
    slack = (half_x + half_y + half_z + 1) * _SLACK
    for axis in range(3):
        middle, reach = shapes[_X + axis, place], reaches[axis] + slack
        # One step outward makes up for rounding to float32.
        least = np.nextafter(np.float32(middle - reach), np.float32(-np.inf))
        greatest = np.nextafter(np.float32(middle + reach), np.float32(np.inf))
        bounds[0, axis, node] = min(bounds[0, axis, node], least)
        bounds[1, axis, node] = max(bounds[1, axis, node], greatest)


@helper
def _join_children(bounds: Array, lowest: Array, node: int) -> None:
    left, right = 2 * node, 2 * node + 1
    lowest[node] = min(lowest[left], lowest[right])
    for axis in range(3):
        bounds[0, axis, node] = min(bounds[0, axis, left], bounds[0, axis, right])
        bounds[1, axis, node] = max(bounds[1, axis, left], bounds[1, axis, right])


@kernel
def _build(all_boxes: Array, margin: float, trees: _Trees) -> None:
    count, leaves = all_boxes.shape[2], trees.members.shape[1]
    order, leaf_of = np.empty(count, np.int64), np.empty(count, np.int64)
    filled = np.empty(leaves, np.int64)
    for frame in range(len(all_boxes)):
        boxes, bounds, lowest = all_boxes[frame], trees.bounds[frame], trees.lowest[frame]
        kd_order(boxes[:3], leaves, order)
        for leaf in range(leaves):
            filled[leaf] = 0
            low, high = span(count, leaf, leaves)
            for i in range(low, high):
                leaf_of[order[i]] = leaf

        for box in range(count - 1, -1, -1):
            leaf = leaf_of[box]
            place = filled[leaf]
            filled[leaf] += 1
            trees.members[frame, leaf, place] = lowest[leaves + leaf] = box
            _set_shape(trees.shapes[frame, leaf], place, boxes, box)
            _widen(bounds, leaves + leaf, trees.shapes[frame, leaf], place, margin)
        for node in range(leaves - 1, 0, -1):
            _join_children(bounds, lowest, node)


@helper
def _field(shapes: Array, leaf: int, field: int) -> Any:
    return load(shapes, (leaf * _FIELDS + field) * _LEAF_SIZE, _LEAF_SIZE)


@helper
def _within(offset: Any, half: Any, margin: Any) -> int:
    """The bits where `|offset| - half < margin`."""
    negated = splat(0, _LEAF_SIZE) - offset
    return less(offset - half, margin) & less(negated - half, margin)


@helper
def _holders(shapes: Array, leaf: int, px: Any, py: Any, pz: Any, margin: Any) -> int:
    """A bit for each of the leaf's boxes that holds the finite point."""
    x = splat(px, _LEAF_SIZE) - _field(shapes, leaf, _X)
    y = splat(py, _LEAF_SIZE) - _field(shapes, leaf, _Y)
    z = splat(pz, _LEAF_SIZE) - _field(shapes, leaf, _Z)
    cos, sin = _field(shapes, leaf, _COS), _field(shapes, leaf, _SIN)
    margins, half_z = splat(margin, _LEAF_SIZE), _field(shapes, leaf, _HALF_Z)
    along = _within(x * cos + y * sin, _field(shapes, leaf, _HALF_X), margins)
    across = _within(y * cos - x * sin, _field(shapes, leaf, _HALF_Y), margins)
    above_or_below = less(half_z, z) | less(half_z, splat(0, _LEAF_SIZE) - z)
    return along & across & ~above_or_below


@helper
def _between(bounds: Array, axis: int, first: int, value: Any) -> int:
    nodes, values = bounds.shape[2], splat(value, _FAN)
    least = load(bounds, axis * nodes + first, _FAN)
    greatest = load(bounds, (3 + axis) * nodes + first, _FAN)
    return less(least, values) & less(values, greatest)


@helper
def _reaching(bounds: Array, first: int, x: Any, y: Any, z: Any) -> int:
    """A bit for each node from `first` on whose bounds hold the point, which is then finite."""
    in_plane = _between(bounds, 0, first, x) & _between(bounds, 1, first, y)
    return in_plane & _between(bounds, 2, first, z)


@helper
def _push(stack: Array, depth: int, lowest: Array, first: int, bits: int) -> int:
    """Add the nodes of `bits`, with the one that has the lowest box on top. Returns the depth."""
    on_top = -1
    while bits:
        bit = highest_bit(bits)
        bits ^= 1 << bit
        node = first + bit
        if on_top >= 0 and lowest[np.uint64(on_top)] < lowest[np.uint64(node)]:
            stack[np.uint64(depth - 1)] = node
        else:
            on_top = node
        stack[np.uint64(depth)] = on_top
        depth += 1
    return depth


@helper
def _first_box(tree: _Trees, x: Any, y: Any, z: Any, margin: Any, stack: Array) -> int:
    """`tree` is one frame's."""
    leaves, best = len(tree.members), _NOBODY
    # Start on the level from which whole steps lead to the leaves. It has the nodes top to 2 * top.
    top = 1 << highest_bit(leaves) % _LEVELS
    on_top_level = _reaching(tree.bounds, top, x, y, z) & (1 << top) - 1
    depth = _push(stack, 0, tree.lowest, top, on_top_level)
    while depth:
        depth -= 1
        node = stack[np.uint64(depth)]
        if tree.lowest[np.uint64(node)] >= best:
            continue
        if node < leaves:
            below = _reaching(tree.bounds, node * _FAN, x, y, z)
            depth = _push(stack, depth, tree.lowest, node * _FAN, below)
            continue
        holders = _holders(tree.shapes, node - leaves, x, y, z, margin)
        if holders:
            best = min(best, tree.members[node - leaves, highest_bit(holders)])
    return -1 if best == _NOBODY else best


@kernel
def _search(trees: _Trees, pts: Array, margin: Any, found: Array, start: int, stop: int) -> None:
    """`start` and `stop` count through the points of all frames."""
    count = pts.shape[1]
    stack = np.empty(_MOST_WAITING, np.int64)
    for frame in range(start // count, (stop - 1) // count + 1):
        tree = _Trees(
            trees.bounds[frame], trees.lowest[frame], trees.members[frame], trees.shapes[frame]
        )
        for point in range(max(start - frame * count, 0), min(stop - frame * count, count)):
            x, y, z = pts[frame, point, 0], pts[frame, point, 1], pts[frame, point, 2]
            found[frame, point] = _first_box(tree, x, y, z, margin, stack)


def _empty_trees(frames: int, leaves: int) -> _Trees:
    nodes = 2 * leaves + _FAN  # a load may pass the last node
    bounds = np.empty((frames, 2, 3, nodes), np.float32)
    bounds[:, 0], bounds[:, 1] = np.inf, -np.inf
    return _Trees(
        bounds,
        np.full((frames, 2 * leaves), _NOBODY, np.int32),
        np.empty((frames, leaves, _LEAF_SIZE), np.int32),
        np.full((frames, leaves, _FIELDS, _LEAF_SIZE), np.nan, np.float32),
    )


def run(ctx: Context, boxes: Array, pts: Array, *, margin: float) -> tuple[Array]:
    found = ctx.buffer("out", pts.shape[:2], np.int32)
    if not boxes.size or not pts.size:
        found.fill(-1)
        return (found,)
    leaves = leaf_count(boxes.shape[2], _LEAF_SIZE)
    trees = _empty_trees(len(boxes), leaves)
    _build(boxes, margin, trees)
    nanoseconds = found.size * 5 * leaves.bit_length()
    ctx.split(found.size, nanoseconds, _search, trees, pts, np.float32(margin), found)
    return (found,)
