"""Finding candidates in input order, with no sort of the points.

The centres are put in a k-d tree. Each node keeps those of its parent's points that are within
reach of its own centres' bounding box, so every list stays in input order. Where going deeper would
gain little, the node's centres form a group, and each of them tests the group's short list, a
vector at a time. The boxes only propose candidates; the float32 test decides.

A kernel goes through a frame like this:

    search = new_search(xyz, centers, part, radius)
    leaf = 0
    while leaf < search.leaves:
        group = find_group(search, leaf)
        ...  # rows `search.rows[group.start : group.stop]`, with `hits` in each block of the list
        leaf = group.next_leaf
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.kdtree import kd_order, leaf_count, span
from onnx_bev._compute.simd import highest_bit, less, load, splat
from onnx_bev._opdef import Array

BLOCK = 32
"""Points that `hits` tests at once."""
_LEAF_SIZE = 32
_SLACK = np.float32(1.001)
"""Widens the reach, in case rounding puts a point in the ball that is just outside the cube."""
_INFINITY = np.float32(np.inf)


class Search(NamedTuple):
    """The search of some of one frame's centres."""

    xyz: Array
    centers: Array
    radius: np.float32
    leaves: int
    rows: Array
    """The centres' rows, leaf by leaf."""
    lists: Array
    """Row 0 has the frame's points, and row 1 + d those of the latest node at depth d."""
    lengths: Array
    near: Array
    """`[3, points + BLOCK]`: the coordinates of the latest group's list, and then NaN."""


class Group(NamedTuple):
    start: int
    stop: int
    """Its stretch of `Search.rows`."""
    level: int
    """Its row of `Search.lists`."""
    length: int
    next_leaf: int


class Part(NamedTuple):
    """A frame's range of points, and a range of its centres."""

    first_point: int
    end_point: int
    first_center: int
    end_center: int
    leaves: int


def over_frames(
    ctx: Context, inputs: Sequence[Array], nanoseconds: float, run: Callable[..., None], *args: Any
) -> None:
    """Cover StackBallQuery's four inputs with calls of `run(xyz, centers, part, *args)`."""
    xyz, centers, point_counts, center_counts = inputs
    point_starts = [0, *point_counts.cumsum().tolist()]
    center_starts = [0, *center_counts.cumsum().tolist()]

    def run_rows(start: int, stop: int) -> None:
        for frame in range(len(point_counts)):
            low, high = max(start, center_starts[frame]), min(stop, center_starts[frame + 1])
            if low < high:
                first, end = point_starts[frame : frame + 2]
                run(
                    xyz,
                    centers,
                    Part(first, end, low, high, leaf_count(high - low, _LEAF_SIZE)),
                    *args,
                )

    # Each part filters all the points of its frames, so more parts than threads would add work.
    ctx.split(len(centers), nanoseconds, run_rows, per_thread=1)


@kernel
def _rows_by_leaf(centers: Array, part: Part) -> Array:
    """Any order gives the same results. So a coordinate that is not finite may count as 0 here."""
    count = part.end_center - part.first_center
    finite = np.empty((3, count), np.float32)
    for place in range(count):
        for axis in range(3):
            value = centers[part.first_center + place, axis]
            finite[axis, place] = value if np.isfinite(value) else 0
    rows = np.empty(count, np.int64)
    kd_order(finite, part.leaves, rows)
    for place in range(count):
        rows[place] += part.first_center
    return rows


@kernel
def new_search(xyz: Array, centers: Array, part: Part, radius: np.float32) -> Search:
    levels, points = highest_bit(part.leaves) + 2, part.end_point - part.first_point
    lists, lengths = np.empty((levels, points), np.uint32), np.empty(levels, np.int64)
    for place in range(points):
        lists[0, place] = part.first_point + place
    lengths[0] = points
    rows, near = _rows_by_leaf(centers, part), np.empty((3, points + BLOCK), np.float32)
    return Search(xyz, centers, radius, part.leaves, rows, lists, lengths, near)


@helper
def _bounds(search: Search, start: int, stop: int, axis: int) -> tuple[Any, Any]:
    """The least and the greatest coordinate of some centres. NaN is passed over."""
    least, greatest = _INFINITY, -_INFINITY
    for place in range(np.uint64(start), np.uint64(stop)):
        value = search.centers[np.uint64(search.rows[place]), axis]
        least = value if value < least else least
        greatest = value if value > greatest else greatest
    return least, greatest


@helper
def _within(value: Any, bounds: tuple[Any, Any], reach: Any) -> Any:
    """Rounding is monotonic, so this holds if the offset from any centre in bounds is in reach."""
    return (bounds[0] - value <= reach) & (value - bounds[1] <= reach)


@helper
def _narrow(search: Search, level: Any, start: int, stop: int) -> Any:
    """Make the list of the node with these centres. Returns the longest edge of their box."""
    xyz, lists, reach = search.xyz, search.lists, search.radius * _SLACK
    xs = _bounds(search, start, stop, 0)
    ys = _bounds(search, start, stop, 1)
    zs = _bounds(search, start, stop, 2)
    parent, own = np.uint64(level - 1), np.uint64(level)
    length = 0
    # The test is unpredictable, so write the point anyway and advance only if it passes.
    for place in range(np.uint64(search.lengths[parent])):
        point = lists[parent, place]
        lists[own, np.uint64(length)] = point
        length += (
            _within(xyz[0, point], xs, reach)
            & _within(xyz[1, point], ys, reach)
            & _within(xyz[2, point], zs, reach)
        )
    search.lengths[own] = length
    return max(xs[1] - xs[0], ys[1] - ys[0], zs[1] - zs[0])


@helper
def _load_near(search: Search, level: Any) -> None:
    length = search.lengths[level]
    for axis in range(3):
        for place in range(np.uint64(length)):
            search.near[axis, place] = search.xyz[axis, search.lists[level, place]]
        for place in range(np.uint64(length), np.uint64(length + BLOCK)):
            search.near[axis, place] = np.nan


@helper
def lowest_bit(bits: int) -> int:
    return highest_bit(bits & -bits)


@kernel
def find_group(search: Search, leaf: int) -> Group:
    """The group that starts at `leaf`, which is 0 or the last group's `next_leaf`."""
    # Start at the largest node whose first leaf this is. Its parent's list is still in place.
    width = 1 << lowest_bit(search.leaves + leaf)
    level = 1 + highest_bit(search.leaves // width)
    while True:
        start, stop = span(len(search.rows), leaf // width, search.leaves // width)
        edge = _narrow(search, level, start, stop)
        if width == 1 or search.lengths[level] <= BLOCK or 2 * edge <= search.radius:
            break
        width, level = width // 2, level + 1
    _load_near(search, np.uint64(level))
    return Group(start, stop, level, search.lengths[level], leaf + width)


def limit_of(max_distance: float, ball: int) -> np.float32:
    """What `hits` compares with: the next float up, since its test is `<` and ours is `<=`."""
    radius = np.float32(max_distance)
    return np.nextafter(radius * radius if ball else radius, _INFINITY)


@helper
def hits(near: Array, block: int, center: Any, limit: Any, ball: bool) -> int:
    """Bit i is set if point `block + i` of the group's list is a candidate of this centre."""
    row = near.shape[1]
    dx = load(near, block, BLOCK) - splat(center[0], BLOCK)
    dy = load(near, row + block, BLOCK) - splat(center[1], BLOCK)
    dz = load(near, 2 * row + block, BLOCK) - splat(center[2], BLOCK)
    above, below = splat(limit, BLOCK), splat(-limit, BLOCK)
    if ball:
        return less((dx * dx + dy * dy) + dz * dz, above)
    under = less(dx, above) & less(dy, above) & less(dz, above)
    return under & less(below, dx) & less(below, dy) & less(below, dz)
