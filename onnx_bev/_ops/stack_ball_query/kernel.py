"""Ball query: bin the centres, then stream the points past them in input order.

Each centre enters the hash bucket of every grid cell that its ball touches, eight at most, so memory
follows the number of centres and a point looks at one bucket. Hits arrive in order with no sort, and a
full ball leaves its buckets. The hash only proposes candidates; the float32 test decides.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import highest_bit, less, load, splat
from onnx_bev._spec import Array

_LANES = 32
_CELL_RADII = 3.0
# Steps of the R3 low-discrepancy sequence, as fractions of 2^32. Two cells that touch differ by more than
# 1/32 of the hash's range, so with 32 buckets or more no centre enters a bucket twice.
_STEP_X, _STEP_Y, _STEP_Z = (np.uint32(2**32 / 1.2207440846057595**power) for power in (1, 2, 3))
_LEAST_BITS = 5
_CHUNK = 256


@helper
def _cell(coordinate: Any, scale: float) -> np.uint32:
    """A coordinate's cell; one that is NaN, or too far out for int32, stands for itself. This vectorises."""
    position = np.float64(coordinate) * scale
    near = abs(position) < 2.0**31 - 1
    cell = np.int32(np.floor(position if near else 0.0))
    return np.uint32(cell if near else np.float32(coordinate).view(np.int32))


@helper
def _span(center: float, radius: float, scale: float) -> tuple[np.uint32, int]:
    """The first cell that a ball touches along one axis, and how many it touches."""
    if not math.isfinite(center):
        return np.uint32(0), 0
    if abs(center * scale) >= 2.0**30:  # floats are further apart than the radius: only equal ones hit
        return _cell(center, scale), 1
    first, last = _cell(center - radius, scale), _cell(center + radius, scale)
    return first, 1 if first == last else 2


@kernel
def _query(
    xyz: Array,
    centers: Array,
    point_ends: Array,
    center_ends: Array,
    radius: float,
    idx: Array,
    start: int,
    stop: int,
) -> None:
    """Fill rows [start, stop) of `idx`."""
    samples, most = idx.shape[1], stop - start
    limit = splat(np.float32(radius) * np.float32(radius), _LANES)
    scale = 1.0 / (_CELL_RADII * radius)
    room = 8 * most + _LANES
    found = np.empty(most, np.int32)
    heads = np.empty((16 * most + 2**_LEAST_BITS, 2), np.int64)  # per bucket: first entry, entries left
    pairs = np.empty((room, 2), np.int64)  # bucket, centre
    entries = np.empty((3, room), np.float32)
    owners = np.empty(room, np.uint32)
    buckets = np.empty(_CHUNK, np.uint32)

    for item in range(len(center_ends)):
        low, high = max(start, center_ends[item - 1] if item else 0), min(stop, center_ends[item])
        if low >= high:
            continue
        bits = min(max(_LEAST_BITS, highest_bit(high - low) + 3), 32)
        shift = np.uint32(32 - bits)
        for bucket in range(1 << bits):
            heads[bucket, 1] = 0
        count = 0
        for center in range(high - low):
            found[center] = 0
            x, nx = _span(np.float64(centers[low + center, 0]), radius, scale)
            y, ny = _span(np.float64(centers[low + center, 1]), radius, scale)
            z, nz = _span(np.float64(centers[low + center, 2]), radius, scale)
            corner = x * _STEP_X + y * _STEP_Y + z * _STEP_Z
            for i in range(8):  # always write, and keep the cells that are touched: no branch to mispredict
                step = np.uint64(i & 1) * _STEP_X + np.uint64(i >> 1 & 1) * _STEP_Y + np.uint64(i >> 2) * _STEP_Z
                pairs[np.uint64(count), 0] = np.uint32(corner + step) >> shift
                pairs[np.uint64(count), 1] = center
                count += ((i & 1) < nx) & ((i >> 1 & 1) < ny) & ((i >> 2) < nz)
        for pair in range(count):
            heads[np.uint64(pairs[pair, 0]), 1] += 1
        end = 0
        for bucket in range(1 << bits):
            end += heads[bucket, 1]
            heads[bucket, 0] = end
        for pair in range(count):
            target, center = np.uint64(pairs[pair, 0]), pairs[pair, 1]
            heads[target, 0] -= 1
            slot = np.uint64(heads[target, 0])
            owners[slot] = center
            for axis in range(3):
                entries[axis, slot] = centers[np.uint64(low + center), axis]

        first_point, unfilled = point_ends[item - 1] if item else 0, high - low
        for chunk in range(first_point, point_ends[item], _CHUNK):
            if not unfilled:
                break
            size = min(_CHUNK, point_ends[item] - chunk)
            for i in range(size):
                point = np.uint64(chunk + i)
                cell = _cell(xyz[0, point], scale) * _STEP_X + _cell(xyz[1, point], scale) * _STEP_Y
                buckets[i] = np.uint32(cell + _cell(xyz[2, point], scale) * _STEP_Z) >> shift
            for i in range(size):
                point, target = np.uint64(chunk + i), buckets[i]
                head, left = heads[target, 0], heads[target, 1]
                px = splat(xyz[0, point], _LANES)
                py = splat(xyz[1, point], _LANES)
                pz = splat(xyz[2, point], _LANES)
                # From the last entry down, so that a full ball can swap with one already tested.
                block = (left - 1) & -_LANES
                valid = (1 << (left - block)) - 1
                while block >= 0:
                    dx = px - load(entries, head + block, _LANES)
                    dy = py - load(entries, room + head + block, _LANES)
                    dz = pz - load(entries, 2 * room + head + block, _LANES)
                    hits = less((dx * dx + dy * dy) + dz * dz, limit) & valid
                    while hits:
                        lane = highest_bit(hits)
                        hits ^= 1 << lane
                        slot = np.uint64(head + block + lane)
                        owner = owners[slot]
                        taken = found[owner]
                        if taken < samples:
                            idx[np.uint64(low + owner), np.uint32(taken)] = chunk + i - first_point
                            found[owner] = taken + 1
                            unfilled -= taken + 1 == samples
                        else:
                            left -= 1
                            heads[target, 1] = left
                            last = np.uint64(head + left)
                            owners[slot] = owners[last]
                            for axis in range(3):
                                entries[axis, slot] = entries[axis, last]
                    block -= _LANES
                    valid = -1

        for row in range(low, high):
            taken = found[row - low]
            filler = idx[row, 0] if taken else 0
            for column in range(np.uint64(taken), np.uint64(samples)):
                idx[np.uint64(row), column] = filler
            if not taken:
                idx[row, 0] = -1


def run(
    ctx: Context,
    xyz: Array,
    centers: Array,
    point_counts: Array,
    center_counts: Array,
    *,
    max_radius: float,
    sample_num: int,
) -> tuple[Array]:
    count = len(centers)
    idx = ctx.buffer("idx", (count, sample_num), np.int32)
    args = (xyz, centers, point_counts.cumsum(dtype=np.int64), center_counts.cumsum(dtype=np.int64), max_radius, idx)
    # Each part streams all the points of its items, so there is one part a thread.
    ctx.split(count, 5 * xyz.shape[1] + count * (60 + 2 * sample_num), _query, *args, per_thread=1)
    return (idx,)
