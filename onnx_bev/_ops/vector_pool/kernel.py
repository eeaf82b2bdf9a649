"""Vector pooling: list the points that a centre accepts, then add them to its cells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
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

PLACE, CELL = 0, 1  # the columns of the list of accepted points


class Rule(NamedTuple):
    """The attributes, in the form that `accept` reads."""

    radius: np.float32
    limit: np.float32
    ball: bool
    first: bool
    most: int
    """No centre accepts more points."""
    grid: tuple[int, ...]
    edges: tuple[np.float32, ...]


def rule_of(
    *, grid: Sequence[int], max_distance: float, ball: int, sample_num: int, first: int
) -> Rule:
    radius, no_limit = np.float32(max_distance), 2**62
    return Rule(
        radius=radius,
        limit=limit_of(max_distance, ball),
        ball=bool(ball),
        first=bool(first),
        most=min(sample_num or no_limit, math.prod(grid) if first else no_limit),
        grid=tuple(grid),
        edges=tuple(np.float32(2 * radius) / np.float32(cells) for cells in grid),
    )


@helper
def _cell(near: Array, place: Any, center: Any, rule: Rule, cells: int) -> Any:
    flat: Any = 0
    for axis in range(3):
        offset = near[axis, place] - center[axis]
        # No candidate's offset is below -radius, so dropping the fraction rounds down.
        flat = flat * rule.grid[axis] + np.int64((offset + rule.radius) / rule.edges[axis])
    return np.uint64(min(max(flat, 0), cells - 1))


@helper
def accept(
    search: Search, group: Group, row: Any, rule: Rule, counts: Array, accepted: Array
) -> int:
    """Fill a centre's `counts`, and list the points that it accepts. Returns how many they are."""
    center = search.centers[row, 0], search.centers[row, 1], search.centers[row, 2]
    for cell in range(len(counts)):
        counts[cell] = 0
    taken = 0
    for block in range(0, group.length, BLOCK):
        found = hits(search.near, block, center, rule.limit, rule.ball)
        while found:
            place = np.uint64(block + lowest_bit(found))
            found &= found - 1
            target = _cell(search.near, place, center, rule, len(counts))
            # Whether a cell is taken is unpredictable, so list the point anyway.
            accepted[np.uint64(taken), PLACE], accepted[np.uint64(taken), CELL] = place, target
            is_accepted = (counts[target] == 0) | (not rule.first)
            counts[target] += is_accepted
            taken += is_accepted
            if taken == rule.most:
                return taken
    return taken


@helper
def _clear(sums: Array) -> None:
    for element in range(np.uint64(sums.size)):
        sums.flat[element] = 0


@helper
def _divide(sums: Array, counts: Array) -> None:
    for cell in range(len(counts)):
        if counts[cell] > 1:
            divisor = np.float32(counts[cell])
            for channel in range(sums.shape[1]):
                sums[cell, channel] /= divisor


@helper
def _add_up(
    search: Search,
    group: Group,
    row: Any,
    accepted: Array,
    features: Array,
    pooled: Array,
    offsets: Array,
) -> None:
    """Add the accepted points to one centre's `pooled` and `offsets`."""
    for entry in range(len(accepted)):
        place, cell = accepted[entry, PLACE], accepted[entry, CELL]
        point = search.lists[group.level, place]
        for channel in range(features.shape[1]):
            pooled[cell, channel] += features[point, channel]
        for axis in range(3):
            offsets[cell, axis] += search.near[axis, place] - search.centers[row, axis]


@kernel
def _pool(
    xyz: Array,
    centers: Array,
    part: Part,
    rule: Rule,
    features: Array,
    pooled: Array,
    offsets: Array,
    counts: Array,
) -> None:
    """Fill the part's rows of the outputs."""
    search = new_search(xyz, centers, part, rule.radius)
    accepted = np.empty((part.end_point - part.first_point, 2), np.uint32)
    leaf = 0
    while leaf < search.leaves:
        group = find_group(search, leaf)
        for place in range(group.start, group.stop):
            row = np.uint64(search.rows[place])
            taken = accept(search, group, row, rule, counts[row], accepted)
            _clear(pooled[row])
            _clear(offsets[row])
            _add_up(search, group, row, accepted[:taken], features, pooled[row], offsets[row])
            _divide(pooled[row], counts[row])
            _divide(offsets[row], counts[row])
        leaf = group.next_leaf


def run(
    ctx: Context,
    xyz: Array,
    centers: Array,
    point_counts: Array,
    center_counts: Array,
    features: Array,
    **attrs: Any,
) -> tuple[Array, Array, Array]:
    shape = (len(centers), math.prod(attrs["grid"]))
    pooled = ctx.buffer("pooled", (*shape, features.shape[1]))
    offsets = ctx.buffer("offsets", (*shape, 3))
    counts = ctx.buffer("counts", shape, np.int32)
    inputs, outputs = (xyz, centers, point_counts, center_counts), (pooled, offsets, counts)
    nanoseconds = 20 * xyz.shape[1] + 300 * len(centers) + pooled.size / 2
    over_frames(ctx, inputs, nanoseconds, _pool, rule_of(**attrs), features, *outputs)
    return outputs
