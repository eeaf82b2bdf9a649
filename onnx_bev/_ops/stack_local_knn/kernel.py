"""Local nearest neighbours, with one of a centre's queries in each lane of a vector.

The candidates go past the queries in input order. One takes a place only from a further one, so the
lowest index wins a tie. Vectors hold floats, so an index travels in one as its bits.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import less, load, splat, store, where_less
from onnx_bev._opdef import Array
from onnx_bev._ops.common.neighbourhoods.kernel import (
    BLOCK,
    Group,
    Part,
    Search,
    find_group,
    hits,
    limit_of,
    lowest_bit,
    new_search,
    over_frames,
)

_LANES = 16


class _Lanes(NamedTuple):
    """A column for each query at hand."""

    queries: Array
    """`[3, lanes]`. Spare lanes hold NaN, to which no candidate is near."""
    distances: Array
    """A row for each place, the nearest first."""
    indices: Array


@helper
def _list_candidates(
    search: Search, group: Group, row: Any, limit: Any, ball: bool, places: Array
) -> int:
    """List a centre's candidates by their places in the group's list, and count them."""
    center = search.centers[row, 0], search.centers[row, 1], search.centers[row, 2]
    count = 0
    for block in range(0, group.length, BLOCK):
        found = hits(search.near, block, center, limit, ball)
        while found:
            places[np.uint64(count)] = block + lowest_bit(found)
            found &= found - 1
            count += 1
            if count == len(places):
                return count
    return count


@helper
def _start(lanes: _Lanes, queries: Array, kept: int) -> None:
    for axis in range(3):
        store(lanes.queries, axis * _LANES, splat(np.nan, _LANES))
        for lane in range(len(queries)):
            lanes.queries[axis, lane] = queries[lane, axis]
    for place in range(kept):
        store(lanes.distances, place * _LANES, splat(np.inf, _LANES))
        store(lanes.indices, place * _LANES, splat(0, _LANES))


@helper
def _insert(lanes: _Lanes, kept: int, distance: Any, index: Any) -> None:
    """Give a candidate its place in each lane. Those behind move down, and the last drops out."""
    pushed_distance, pushed_index = distance, index
    for offset in range(0, kept * _LANES, _LANES):
        held = load(lanes.distances, offset, _LANES)
        held_index = load(lanes.indices, offset, _LANES)
        store(lanes.distances, offset, where_less(distance, held, pushed_distance, held))
        store(lanes.indices, offset, where_less(distance, held, pushed_index, held_index))
        pushed_distance = where_less(distance, held, held, distance)
        pushed_index = where_less(distance, held, held_index, index)


@helper
def _offer(lanes: _Lanes, kept: int, near: Array, place: Any, point: Any) -> None:
    dx = splat(near[0, place], _LANES) - load(lanes.queries, 0, _LANES)
    dy = splat(near[1, place], _LANES) - load(lanes.queries, _LANES, _LANES)
    dz = splat(near[2, place], _LANES) - load(lanes.queries, 2 * _LANES, _LANES)
    distance = (dx * dx + dy * dy) + dz * dz
    if less(distance, load(lanes.distances, (kept - 1) * _LANES, _LANES)):
        _insert(lanes, kept, distance, splat(np.int32(point).view(np.float32), _LANES))


@helper
def _write(lanes: _Lanes, kept: int, idx: Array, dist2: Array) -> None:
    """Fill the rows of the queries at hand."""
    for lane in range(len(idx)):
        for place in range(kept):
            idx[lane, place] = np.float32(lanes.indices[place, lane]).view(np.int32)
            dist2[lane, place] = lanes.distances[place, lane]
        for place in range(np.uint64(kept), np.uint64(idx.shape[1])):
            idx[lane, place], dist2[lane, place] = 0, np.inf
        if dist2[lane, 0] == np.inf:
            idx[lane, 0] = -1


@kernel
def _query(
    xyz: Array,
    centers: Array,
    part: Part,
    radius: np.float32,
    limit: np.float32,
    ball: bool,
    max_candidates: int,
    queries: Array,
    idx: Array,
    dist2: Array,
) -> None:
    """Fill the part's rows of the outputs."""
    search = new_search(xyz, centers, part, radius)
    places = np.empty(min(max_candidates, part.end_point - part.first_point), np.uint32)
    most_kept = min(idx.shape[2], len(places))
    lanes = _Lanes(
        np.empty((3, _LANES), np.float32),
        np.empty((most_kept, _LANES), np.float32),
        np.empty((most_kept, _LANES), np.float32),
    )
    leaf = 0
    while leaf < search.leaves:
        group = find_group(search, leaf)
        for member in range(group.start, group.stop):
            row = np.uint64(search.rows[member])
            count = _list_candidates(search, group, row, limit, ball, places)
            kept = min(most_kept, count)
            for low in range(0, queries.shape[1], _LANES):
                high = low + _LANES
                _start(lanes, queries[row, low:high], kept)
                for candidate in range(count):
                    place = places[candidate]
                    point = search.lists[np.uint64(group.level), place] - part.first_point
                    _offer(lanes, kept, search.near, place, point)
                _write(lanes, kept, idx[row, low:high], dist2[row, low:high])
        leaf = group.next_leaf


def run(
    ctx: Context,
    xyz: Array,
    centers: Array,
    point_counts: Array,
    center_counts: Array,
    queries: Array,
    *,
    k: int,
    max_distance: float,
    ball: int,
    max_candidates: int,
) -> tuple[Array, Array]:
    idx = ctx.buffer("idx", (*queries.shape[:2], k), np.int32)
    dist2 = ctx.buffer("dist2", idx.shape)
    inputs = (xyz, centers, point_counts, center_counts)
    rule = (np.float32(max_distance), limit_of(max_distance, ball), bool(ball), max_candidates)
    nanoseconds = 20 * xyz.shape[1] + 500 * len(centers) + 5 * idx.size
    over_frames(ctx, inputs, nanoseconds, _query, *rule, queries, idx, dist2)
    return idx, dist2
