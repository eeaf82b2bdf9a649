"""The table, by merging sorted keys; see `Geometry` for the keys.

Output sites are visited in the order of their keys. The key under one tap then only ever rises, so
a pointer into the input's sorted keys finds it without a search or a hash table.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._errors import InputError
from onnx_bev._opdef import MAX_ELEMENTS, Array
from onnx_bev._ops.sparse_neighbors.geometry import Geometry

_PAST_ALL_KEYS = 2**63 - 1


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
    on_axis = np.zeros((3, axes[:, 0].max() + 1), np.int64)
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
    low, high = 0, len(keys) - 1
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _fill_table(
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

    `keys` are the input's, sorted and followed by `_PAST_ALL_KEYS`, and `rows` has each one's row.
    """
    lines = len(line_offsets)
    line_length = table.shape[1] // lines
    pointers = np.empty(lines, np.uint64)
    for line in range(lines):
        pointers[line] = _first_not_below(keys, corners[start] + line_offsets[line])
    one = np.uint64(1)

    for site in range(start, stop):
        corner, output_row = corners[site], np.uint64(output_rows[site])
        for line in range(lines):
            wanted, at = corner + line_offsets[line], pointers[line]
            # A pointer mostly moves by up to two, in no pattern. Those steps take no branch.
            at += np.uint64(keys[at] < wanted)
            at += np.uint64(keys[at] < wanted)
            while keys[at] < wanted:
                at += one
            pointers[line] = at
            for tap in range(line_length):
                found = keys[at] == wanted + tap
                # All ones, which is -1, if the key is not there.
                table[output_row, np.uint64(line * line_length + tap)] = rows[at] | (found - 1)
                at += np.uint64(found)


def _sorted_keys(indices: Array, geometry: Geometry) -> tuple[Array, Array]:
    """The sites' keys in order and their rows, each with one more element at the end."""
    keys = np.full(len(indices) + 1, _PAST_ALL_KEYS)
    _keys(indices, geometry.key_steps, geometry.padding_offset, keys)
    if (keys[1:] > keys[:-1]).all():  # as after any regular layer
        return keys, np.arange(len(keys), dtype=np.int32)
    order = np.argsort(keys)
    return keys[order], order.astype(np.int32)


def _regular_corners(indices: Array, geometry: Geometry) -> Array:
    """The keys of the corners of the windows that hold a site, in order."""
    columns = (geometry.kernel, geometry.strides, geometry.dilations, geometry.output_shape)
    axes = np.ones((3, 5), np.int64)
    axes[-len(geometry.shape) :] = np.column_stack([*columns, geometry.pads])
    corners = np.empty(4 * len(indices), np.int64)  # enough for the usual halving layer
    count = _window_corners(indices, axes, geometry.key_steps, corners)
    if count > len(corners):
        _refuse_more_than_the_limit(count)  # each is an entry of the table
        corners = np.empty(count, np.int64)
        _window_corners(indices, axes, geometry.key_steps, corners)
    corners = corners[:count]
    corners.sort()
    is_new = np.ones(count, bool)
    is_new[1:] = corners[1:] != corners[:-1]
    return corners[is_new]


def _refuse_more_than_the_limit(entries: int) -> None:
    if entries > MAX_ELEMENTS:
        raise InputError("output 'neighbors' would exceed 2^31 elements")


def run(ctx: Context, indices: Array, **attrs: Any) -> tuple[Array, Array]:
    geometry = Geometry.of(**attrs)
    keys, rows = _sorted_keys(indices, geometry)
    if attrs["submanifold"]:
        corners, output_rows = keys[:-1] - geometry.padding_offset, rows
        sites = indices.copy()
    else:
        corners = _regular_corners(indices, geometry)
        _refuse_more_than_the_limit(len(corners) * geometry.taps)
        output_rows = np.arange(len(corners), dtype=np.int32)
        sites = ctx.buffer("sites", (len(corners), indices.shape[1]), np.int32)
        _sites_of_corners(corners, geometry.key_steps, np.array([1, *geometry.strides]), sites)

    table = ctx.buffer("table", (len(corners), geometry.taps), np.int32)
    args = (keys, rows, corners, output_rows, geometry.line_offsets, table)
    ctx.split(len(corners), 1.5 * table.size, _fill_table, *args)
    return table, sites
