"""Ball query: bin the centres, then stream the points past them in input order.

Space is cut into cells a little wider than a ball. Each centre enters the hash bucket of every cell
that its ball touches, eight at most. So memory follows the number of centres, and a point looks at
one bucket. Hits arrive in order with no sort, and a full ball leaves its buckets. The hash only
proposes candidates; the float32 test decides.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import highest_bit, less, load, splat
from onnx_bev._opdef import Array

_LANES = 32
"""Centres tested against a point at once."""
_CELL_RADII = 3.0
"""A cell's edge, in radii. Above 2, a ball touches at most two cells along each axis."""
_CHUNK = 256
"""Points hashed at once, in a loop that vectorises."""

# A cell's hash is x * _STEP_X + y * _STEP_Y + z * _STEP_Z modulo 2^32, and its top bits are the
# bucket. The steps are those of the R3 low-discrepancy sequence. With them, two cells that touch
# differ by more than 1/32 of the range. So with 2^5 buckets or more, no centre enters one twice.
_STEP_X, _STEP_Y, _STEP_Z = (np.uint32(2**32 / 1.2207440846057595**power) for power in (1, 2, 3))
_LEAST_BUCKET_BITS = 5

_FIRST, _LIVE = 0, 1  # the columns of `_Table.buckets`
_BUCKET, _CENTER = 0, 1  # the columns of the list of visits


class _Table(NamedTuple):
    """The centres of one item, by bucket."""

    buckets: Array
    """Each bucket's first entry, and the number of its entries that are still in use."""
    positions: Array
    """`[3, entries]`: the centre of each entry."""
    owners: Array
    """Each entry's centre, counted from the first centre in the table."""


@helper
def _cell(coordinate: Any, scale: float) -> np.uint32:
    """A coordinate's cell. One that is NaN, or too far out for int32, stands for itself."""
    position = np.float64(coordinate) * scale
    near = abs(position) < 2.0**31 - 1
    cell = np.int32(np.floor(position if near else 0.0))
    return np.uint32(cell if near else np.float32(coordinate).view(np.int32))


@helper
def _touched(coordinate: Any, radius: float, scale: float) -> tuple[np.uint32, int]:
    """The first cell that a ball touches along one axis, and how many it touches."""
    center = np.float64(coordinate)
    if not math.isfinite(center):
        return np.uint32(0), 0
    if abs(center * scale) >= 2.0**30:
        # Out here floats are further apart than the radius, so only an equal one can hit.
        return _cell(center, scale), 1
    first = _cell(center - radius, scale)
    last = _cell(center + radius, scale)
    return first, 1 if first == last else 2


@helper
def _list_visits(
    centers: Array, low: int, high: int, radius: float, scale: float, shift: Any, visits: Array
) -> int:
    """List (bucket, centre) for each cell that a ball touches, and return the list's length."""
    count = 0
    for center in range(high - low):
        x, cells_x = _touched(centers[low + center, 0], radius, scale)
        y, cells_y = _touched(centers[low + center, 1], radius, scale)
        z, cells_z = _touched(centers[low + center, 2], radius, scale)
        first_hash = x * _STEP_X + y * _STEP_Y + z * _STEP_Z
        # Which corners count is unpredictable. So write all, and advance only past those that do.
        for corner in range(8):
            dx, dy, dz = corner & 1, corner >> 1 & 1, corner >> 2
            step = np.uint64(dx) * _STEP_X + np.uint64(dy) * _STEP_Y + np.uint64(dz) * _STEP_Z
            visits[np.uint64(count), _BUCKET] = np.uint32(first_hash + step) >> shift
            visits[np.uint64(count), _CENTER] = center
            count += (dx < cells_x) & (dy < cells_y) & (dz < cells_z)
    return count


@helper
def _fill_table(
    table: _Table, bucket_count: int, visits: Array, visit_count: int, centers: Array, low: int
) -> None:
    """A counting sort of the visits by bucket."""
    buckets, positions, owners = table
    for bucket in range(bucket_count):
        buckets[bucket, _LIVE] = 0
    for visit in range(visit_count):
        buckets[np.uint64(visits[visit, _BUCKET]), _LIVE] += 1
    end = 0
    for bucket in range(bucket_count):
        end += buckets[bucket, _LIVE]
        buckets[bucket, _FIRST] = end  # it steps back to the start as the bucket fills
    for visit in range(visit_count):
        target, center = np.uint64(visits[visit, _BUCKET]), visits[visit, _CENTER]
        buckets[target, _FIRST] -= 1
        entry = np.uint64(buckets[target, _FIRST])
        owners[entry] = center
        for axis in range(3):
            positions[axis, entry] = centers[np.uint64(low + center), axis]


@helper
def _hash_points(xyz: Array, first: int, count: int, scale: float, shift: Any, out: Array) -> None:
    for i in range(count):
        point = np.uint64(first + i)
        x = _cell(xyz[0, point], scale)
        y = _cell(xyz[1, point], scale)
        z = _cell(xyz[2, point], scale)
        out[i] = np.uint32(x * _STEP_X + y * _STEP_Y + z * _STEP_Z) >> shift


@helper
def _hits(positions: Array, entry: int, xyz: Array, point: Any, limits: Any) -> int:
    """Bit i is set if the point lies in the ball of entry `entry + i`, and not in its hollow."""
    inner, outer = limits
    row = positions.shape[1]
    dx = splat(xyz[0, point], _LANES) - load(positions, entry, _LANES)
    dy = splat(xyz[1, point], _LANES) - load(positions, row + entry, _LANES)
    dz = splat(xyz[2, point], _LANES) - load(positions, 2 * row + entry, _LANES)
    distances = (dx * dx + dy * dy) + dz * dz
    hits = less(distances, splat(outer, _LANES))
    if inner > 0:
        off_centre = less(splat(np.float32(0), _LANES), distances)
        hits &= ~(off_centre & less(distances, splat(inner, _LANES)))
    return hits


@helper
def _remove(table: _Table, bucket: Any, entry: Any) -> None:
    """Overwrite an entry with the last one of its bucket."""
    buckets, positions, owners = table
    buckets[bucket, _LIVE] -= 1
    last = np.uint64(buckets[bucket, _FIRST] + buckets[bucket, _LIVE])
    owners[entry] = owners[last]
    for axis in range(3):
        positions[axis, entry] = positions[axis, last]


@helper
def _offer_point(
    table: _Table,
    bucket: Any,
    xyz: Array,
    point: Any,
    local_index: int,
    limits: Any,
    rows: Array,
    found: Array,
) -> int:
    """Add a point to the balls in its bucket that contain it. Returns how many it filled up."""
    samples = rows.shape[1]
    first, live = table.buckets[bucket, _FIRST], table.buckets[bucket, _LIVE]
    filled = 0
    # Go from the last entry down, so that `_remove` only moves entries that were tested already.
    block = (live - 1) & -_LANES
    in_bucket = (1 << (live - block)) - 1  # the last block also holds other buckets' entries
    while block >= 0:
        hits = _hits(table.positions, first + block, xyz, point, limits) & in_bucket
        while hits:
            lane = highest_bit(hits)
            hits ^= 1 << lane
            entry = np.uint64(first + block + lane)
            ball = table.owners[entry]
            taken = found[ball]
            if taken < samples:
                rows[ball, np.uint32(taken)] = local_index
                found[ball] = taken + 1
                filled += taken + 1 == samples
            else:
                _remove(table, bucket, entry)
        block -= _LANES
        in_bucket = -1
    return filled


@helper
def _pad_rows(rows: Array, found: Array) -> None:
    """Repeat each ball's first hit to the end of its row, and mark the balls that have none."""
    for ball in range(len(rows)):
        taken = found[ball]
        filler = rows[ball, 0] if taken else 0
        for column in range(np.uint64(taken), np.uint64(rows.shape[1])):
            rows[ball, column] = filler
        if not taken:
            rows[ball, 0] = -1


@helper
def _squared(radius: float) -> Any:
    return np.float32(radius) * np.float32(radius)


@kernel
def _query(
    xyz: Array,
    centers: Array,
    point_ends: Array,
    center_ends: Array,
    min_radius: float,
    radius: float,
    idx: Array,
    start: int,
    stop: int,
) -> None:
    """Fill rows [start, stop) of `idx`."""
    limits = _squared(min_radius), _squared(radius)
    scale = 1.0 / (_CELL_RADII * radius)
    most_balls = stop - start
    most_entries = 8 * most_balls + _LANES  # a vector may be loaded from the last entry on
    table = _Table(
        np.empty((8 * most_balls + 2**_LEAST_BUCKET_BITS, 2), np.int64),
        np.empty((3, most_entries), np.float32),
        np.empty(most_entries, np.uint32),
    )
    visits = np.empty((most_entries, 2), np.int64)
    found = np.empty(most_balls, np.int32)
    point_buckets = np.empty(_CHUNK, np.uint32)

    for item in range(len(center_ends)):
        low = max(start, center_ends[item - 1] if item else 0)
        high = min(stop, center_ends[item])
        if low >= high:
            continue
        bits = min(
            max(_LEAST_BUCKET_BITS, highest_bit(high - low) + 3), 32
        )  # 4 to 8 buckets a ball
        shift = np.uint32(32 - bits)
        visit_count = _list_visits(centers, low, high, radius, scale, shift, visits)
        _fill_table(table, 1 << bits, visits, visit_count, centers, low)

        rows = idx[low:high]
        found[: high - low] = 0
        unfilled = high - low
        first_point = point_ends[item - 1] if item else 0
        for chunk in range(first_point, point_ends[item], _CHUNK):
            if not unfilled:
                break
            size = min(_CHUNK, point_ends[item] - chunk)
            _hash_points(xyz, chunk, size, scale, shift, point_buckets)
            for i in range(size):
                point, local_index = np.uint64(chunk + i), chunk + i - first_point
                bucket = point_buckets[i]
                unfilled -= _offer_point(
                    table, bucket, xyz, point, local_index, limits, rows, found
                )
        _pad_rows(rows, found)


def run(
    ctx: Context,
    xyz: Array,
    centers: Array,
    point_counts: Array,
    center_counts: Array,
    *,
    max_radius: float,
    sample_num: int,
    min_radius: float = 0.0,
) -> tuple[Array]:
    balls = len(centers)
    idx = ctx.buffer("idx", (balls, sample_num), np.int32)
    point_ends = point_counts.cumsum(dtype=np.int64)
    center_ends = center_counts.cumsum(dtype=np.int64)
    nanoseconds = 5 * xyz.shape[1] + balls * (60 + 2 * sample_num)
    args = (xyz, centers, point_ends, center_ends, min_radius, max_radius, idx)
    # Each part streams all the points of its items, so more parts than threads would add work.
    ctx.split(balls, nanoseconds, _query, *args, per_thread=1)
    return (idx,)
