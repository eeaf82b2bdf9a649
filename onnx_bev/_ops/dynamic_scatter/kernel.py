"""Sorting the points by voxel, so that one thread reduces each voxel's run of them."""

from __future__ import annotations

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import prefetch
from onnx_bev._opdef import Array

_AHEAD = 12
"""How many points ahead the features are prefetched."""
_LINE = 16
"""The floats in a cache line."""


@kernel
def _list_kept(coors: Array, rows: Array, greatest: Array) -> int:
    """List the points with no negative coordinate, and find each column's greatest value."""
    kept = 0
    for row in range(len(coors)):
        signs = 0
        for column in range(coors.shape[1]):
            signs |= coors[row, column]
            greatest[column] = max(greatest[column], coors[row, column])
        rows[np.uint64(kept)] = row
        kept += signs >= 0
    return kept


@kernel
def _append_digit(keys: Array, base: int, coors: Array, rows: Array, column: int) -> None:
    for i in range(len(keys)):
        keys[i] = keys[i] * base + coors[rows[i], np.uint64(column)]


def _with_room(keys: Array, possible_keys: int, base: int) -> tuple[Array, int]:
    """Keys that can take one more digit. Their ranks sort the same, and are small."""
    if possible_keys * base < 2**63:
        return keys, possible_keys
    return np.unique(keys, return_inverse=True)[1].astype(np.int64), len(keys)


def _keys(coors: Array, rows: Array, greatest: Array, row_bits: int) -> Array:
    """An int64 for each of `rows`, whose digits are its coordinates, and last the row itself."""
    keys, possible_keys = np.zeros(len(rows), np.int64), 1
    for column, base in enumerate((greatest + 1).tolist()):
        keys, possible_keys = _with_room(keys, possible_keys, base)
        _append_digit(keys, base, coors, rows, column)
        possible_keys *= base
    keys, _ = _with_room(keys, possible_keys, 1 << row_bits)
    keys <<= row_bits
    keys |= rows
    return keys


@kernel
def _number_voxels(
    keys: Array, row_bits: int, rows: Array, point2voxel_map: Array, edges: Array
) -> int:
    """Count the voxels of sorted keys. Voxel v gets the points `rows[edges[v]:edges[v + 1]]`."""
    edges[0] = 0
    voxels, previous = 0, -1
    for i in range(len(keys)):
        cell = keys[i] >> row_bits
        rows[i] = keys[i] - (cell << row_bits)
        voxels += cell != previous
        previous = cell
        point2voxel_map[rows[i]] = voxels - 1
        edges[np.uint64(voxels)] = i + 1
    return voxels


@kernel
def _describe_voxels(
    coors: Array, rows: Array, edges: Array, voxel_coors: Array, counts: Array
) -> None:
    for voxel in range(len(counts)):
        counts[voxel] = edges[voxel + 1] - edges[voxel]
        row = rows[np.uint64(edges[voxel])]
        for column in range(coors.shape[1]):
            voxel_coors[voxel, column] = coors[row, column]


@helper
def _fetch_ahead(feats: Array, rows: Array, i: int) -> None:
    start = np.int64(rows[np.uint64(min(i + _AHEAD, len(rows) - 1))]) * feats.shape[1]
    for channel in range(0, feats.shape[1], _LINE):
        prefetch(feats, start + channel)


@helper
def _take_maximum(feats: Array, rows: Array, first: int, end: int, out: Array, voxel: int) -> None:
    for i in range(first, end):
        _fetch_ahead(feats, rows, i)
        row = rows[np.uint64(i)]
        for channel in range(feats.shape[1]):
            best = np.float32(-np.inf) if i == first else out[voxel, channel]
            value = feats[row, channel]
            out[voxel, channel] = value if value > best else best  # which a NaN never is


@helper
def _take_sum(feats: Array, rows: Array, first: int, end: int, out: Array, voxel: int) -> None:
    for i in range(first, end):
        _fetch_ahead(feats, rows, i)
        row = rows[np.uint64(i)]
        for channel in range(feats.shape[1]):
            total = np.float32(0) if i == first else out[voxel, channel]
            out[voxel, channel] = total + feats[row, channel]


@kernel
def _reduce(
    feats: Array,
    rows: Array,
    edges: Array,
    is_max: bool,
    is_mean: bool,
    out: Array,
    start: int,
    stop: int,
) -> None:
    for voxel in range(np.uint64(start), np.uint64(stop)):
        first, end = edges[voxel], edges[voxel + np.uint64(1)]
        if is_max:
            _take_maximum(feats, rows, first, end, out, voxel)
        else:
            _take_sum(feats, rows, first, end, out, voxel)
        if is_mean:
            for channel in range(feats.shape[1]):
                out[voxel, channel] /= np.float32(end - first)


def run(ctx: Context, feats: Array, coors: Array, *, reduce_type: str) -> tuple[Array, ...]:
    points, channels = feats.shape
    rows = ctx.buffer("rows", (points,), np.uint32)
    greatest = np.zeros(coors.shape[1], np.int64)
    rows = rows[: _list_kept(coors, rows, greatest)]
    row_bits = points.bit_length()
    keys = _keys(coors, rows, greatest, row_bits)
    keys.sort()  # with vectors, NumPy is twice as fast here as a radix sort of keys and rows

    point2voxel_map = ctx.buffer("point2voxel_map", (points,), np.int32)
    point2voxel_map.fill(-1)
    edges = ctx.buffer("edges", (len(rows) + 1,), np.int64)
    voxels = _number_voxels(keys, row_bits, rows, point2voxel_map, edges)
    edges = edges[: voxels + 1]

    voxel_feats = ctx.buffer("out", (voxels, channels))
    kind = reduce_type == "max", reduce_type == "mean"
    nanoseconds = len(rows) * (8 + channels / 2)
    ctx.split(voxels, nanoseconds, _reduce, feats, rows, edges, *kind, voxel_feats)
    voxel_coors = ctx.buffer("voxel_coors", (voxels, coors.shape[1]), np.int32)
    counts = ctx.buffer("counts", (voxels,), np.int32)
    _describe_voxels(coors, rows, edges, voxel_coors, counts)
    return voxel_feats, voxel_coors, point2voxel_map, counts
