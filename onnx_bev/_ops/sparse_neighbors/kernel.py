"""The table, by merging sorted keys; see `Geometry` for the keys.

Output sites are visited in the order of their keys. The key under one tap then only ever rises, so
a pointer into the input's sorted keys finds it without a search or a hash table.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.radix import radix_sort
from onnx_bev._errors import InputError
from onnx_bev._opdef import MAX_ELEMENTS, Array
from onnx_bev._ops.sparse_neighbors.geometry import Geometry

_PAST_ALL_KEYS = 2**63 - 1
_LOOK_AHEAD = 8
_CORNERS_AT_ONCE = 2**21


@kernel
def _keys(indices: Array, steps: Array, offset: int, keys: Array) -> None:
    for row in range(len(indices)):
        key = offset
        for axis in range(len(steps)):
            key += indices[row, axis] * steps[axis]
        keys[row] = key


@helper
def _corners_on_axis(place: int, axis: Array, step: int, corners: Array) -> int:
    """List what one axis adds to the corner of each window that has a tap on a padded `place`."""
    kernel_size, stride, dilation, output_size = axis[0], axis[1], axis[2], axis[3]
    count = 0
    for tap in range(kernel_size):
        corner = place - tap * dilation
        corners[count] = corner * step
        fits = (corner >= 0) & (corner < output_size * stride)
        count += fits & (np.uint64(corner) % np.uint64(stride) == 0)
    return count


@kernel
def _window_corners(indices: Array, axes: Array, steps: Array, corners: Array) -> int:
    """Count the windows over each site, and list their corners' keys as far as there is room.

    `axes` has a row for each of three axes: kernel size, stride, dilation, output size and padding.
    A 2-D grid has a first axis of size 1.
    """
    on_axis = np.zeros((3, max(axes[0, 0], axes[1, 0], axes[2, 0]) + 1), np.int64)
    counts = np.ones(3, np.int64)
    missing_axes = 4 - indices.shape[1]
    total = 0
    for row in range(len(indices)):
        for axis in range(missing_axes, 3):
            column = axis + 1 - missing_axes
            place = indices[row, column] + axes[axis, 4]
            counts[axis] = _corners_on_axis(place, axes[axis], steps[column], on_axis[axis])
        windows = counts[0] * counts[1] * counts[2]
        if total + windows <= len(corners):
            at = total
            for z in range(counts[0]):
                for y in range(counts[1]):
                    line = indices[row, 0] * steps[0] + on_axis[0, z] + on_axis[1, y]
                    for x in range(counts[2]):
                        corners[at] = line + on_axis[2, x]
                        at += 1
        total += windows
    return total


@kernel
def _sites_of_corners(corners: Array, steps: Array, strides: Array, sites: Array) -> None:
    for row in range(len(corners)):
        rest = np.uint64(corners[row])
        for axis in range(len(steps)):
            place = rest // np.uint64(steps[axis])
            rest -= place * np.uint64(steps[axis])
            sites[row, axis] = place // np.uint64(strides[axis])


@helper
def _first_not_below(keys: Array, wanted: int) -> int:
    low, high = 0, len(keys) - _LOOK_AHEAD
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _advanced(keys: Array, at: Any, wanted: int) -> Any:
    """The first position from `at` whose key is not below `wanted`.

    It is seldom far, but how far follows no pattern. So the keys below are counted, with no branch.
    """
    while True:
        below = np.uint64(0)
        for ahead in range(_LOOK_AHEAD):
            below += np.uint64(keys[at + np.uint64(ahead)] < wanted)
        at += below
        if below < _LOOK_AHEAD:
            return at


@functools.cache
def _fill_table(line_length: int) -> Any:
    @kernel
    def fill_table(
        keys: Array,
        rows: Array,
        corners: Array,
        output_rows: Array,
        line_offsets: Array,
        table: Array,
        start: int,
        stop: int,
    ) -> None:
        """Fill the table's rows for the sorted `corners` in [start, stop).

        `keys` and `rows` are from `_sorted_keys`.
        """
        lines = len(line_offsets)
        pointers = np.empty(lines, np.uint64)
        for line in range(lines):
            pointers[line] = _first_not_below(keys, corners[start] + line_offsets[line])

        for site in range(start, stop):
            corner, output_row = corners[np.uint64(site)], np.uint64(output_rows[np.uint64(site)])
            for line in range(lines):
                wanted = corner + line_offsets[line]
                at = pointers[line] = _advanced(keys, pointers[line], wanted)
                for tap in range(line_length):
                    found = keys[at] == wanted + tap
                    column = np.uint64(line * line_length + tap)
                    # `found - 1` is all ones, which is -1, if the key is not there.
                    table[output_row, column] = rows[at] | (found - 1)
                    at += np.uint64(found)

    return fill_table


def _sorted_keys(indices: Array, geometry: Geometry) -> tuple[Array, Array]:
    """The sites' keys in order and their rows, with enough `_PAST_ALL_KEYS` to look ahead into."""
    count = len(indices)
    keys = np.full(count + _LOOK_AHEAD, _PAST_ALL_KEYS)
    rows = np.arange(len(keys), dtype=np.int32)
    _keys(indices, geometry.key_steps, geometry.padding_offset, keys)
    if (keys[1:] < keys[:-1]).any():  # after a regular layer they are in order already
        radix_sort(keys[:count], rows[:count])
    return keys, rows


def _regular_corners(indices: Array, geometry: Geometry) -> Array:
    """The keys of the corners of the windows that hold a site, in order."""
    columns = (geometry.kernel, geometry.strides, geometry.dilations, geometry.output_shape)
    axes = np.ones((3, 5), np.int64)
    axes[-len(geometry.shape) :] = np.column_stack([*columns, geometry.pads])
    found = np.empty(0, np.int64)
    # A site lies in many windows, and neighbours share most of them. So the corners are listed for
    # some sites at a time, which shows a table past the limit before it has taken much memory.
    most_windows = _most_windows_over_a_site(geometry)
    start = 0
    while start < len(indices):
        stop = start + max(_CORNERS_AT_ONCE, len(found)) // most_windows
        more = _corners_over(indices[start:stop], axes, geometry.key_steps)
        found = _sorted_set(np.concatenate([found, more]) if start else more)
        if len(found) * geometry.taps > MAX_ELEMENTS:
            raise InputError("output 'neighbors' would exceed 2^31 elements")
        start = stop
    return found


def _most_windows_over_a_site(geometry: Geometry) -> int:
    """On an axis, the taps that can lie on one place are `stride / gcd(stride, dilation)` apart."""
    axes = zip(geometry.kernel, geometry.strides, geometry.dilations, strict=True)
    return math.prod(
        math.ceil(size * math.gcd(stride, dilation) / stride) for size, stride, dilation in axes
    )


def _corners_over(indices: Array, axes: Array, steps: Array) -> Array:
    corners = np.empty(4 * len(indices), np.int64)  # enough for the usual halving layer
    count = _window_corners(indices, axes, steps, corners)
    if count > len(corners):
        corners = np.empty(count, np.int64)
        _window_corners(indices, axes, steps, corners)
    return corners[:count]


def _sorted_set(keys: Array) -> Array:
    radix_sort(keys)
    is_new = np.ones(len(keys), bool)
    is_new[1:] = keys[1:] != keys[:-1]
    return keys[is_new]


def run(ctx: Context, indices: Array, **attrs: Any) -> tuple[Array, Array]:
    geometry = Geometry.of(**attrs)
    keys, rows = _sorted_keys(indices, geometry)
    if attrs["submanifold"]:
        corners, output_rows = keys[: len(indices)] - geometry.padding_offset, rows
        sites = indices.copy()
    else:
        corners = _regular_corners(indices, geometry)
        output_rows = np.arange(len(corners), dtype=np.int32)
        sites = ctx.buffer("sites", (len(corners), indices.shape[1]), np.int32)
        _sites_of_corners(corners, geometry.key_steps, np.array([1, *geometry.strides]), sites)

    table = ctx.buffer("table", (len(corners), geometry.taps), np.int32)
    args = (keys, rows, corners, output_rows, geometry.line_offsets, table)
    ctx.split(len(corners), 2 * table.size, _fill_table(geometry.line_length), *args)
    return table, sites
