"""A sort, and a Loop of binary searches. Memory grows with sites x taps.

A dense grid of row numbers would be simpler, but a real one has a hundred million cells. So sites
are looked up by their keys (see `Geometry`). Take a 4 x 5 grid, a 3 x 3 kernel, stride 2 and
padding 1. The padded grid is 6 x 7, so the key steps for (batch, y, x) are 42, 7 and 1.

- The input site (0, 1, 2) lies at (0, 2, 3) with the padding, so its key is 2 * 7 + 3 = 17.
- The window of the output site (0, 0, 1) has its corner at (0, 0, 2), whose key is 2.
- That window's three lines of taps start at the keys 2, 9 and 16. One search for 16 lands on 17,
  which is the line's second tap. So tap 7 of this output site reads that input site.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._ops.sparse_neighbors.geometry import Geometry
from onnx_bev._ops.sparse_neighbors.spec import MOST_KEYS
from onnx_bev._tracing import Carried, Term, Trace


def _keys(columns: Sequence[Term], steps: Array) -> Term:
    keys = columns[0] * steps[0]
    for column, step in zip(columns[1:], steps[1:], strict=True):
        keys = keys + column * step
    return keys


def _sorted(g: Trace, keys: Term) -> list[Term]:
    """The keys in order and their positions, with one more at the end that exceeds them all."""
    keys = g.vector(keys, MOST_KEYS)
    return g.TopK(keys, keys.size(), largest=0, outputs=2)


def _windows_on_axis(g: Trace, places: Term, geometry: Geometry, axis: int) -> tuple[Term, Term]:
    """Each pair of a place and a window that covers it: the place's row, the window's number."""
    stride, dilation = geometry.strides[axis], geometry.dilations[axis]
    tap_to_corner = geometry.pads[axis] - np.arange(geometry.kernel[axis]) * dilation
    corners = places.new_axis(1) + tap_to_corner
    windows = corners // stride
    on_grid = (windows >= 0) & (windows < geometry.output_shape[axis])
    pairs = g.NonZero(on_grid & (windows * stride).equals(corners))
    rows, taps = pairs.take(0), pairs.take(1)
    return rows, g.GatherElements(windows.reshape(-1), rows * geometry.kernel[axis] + taps)


def _regular_sites(g: Trace, columns: Sequence[Term], geometry: Geometry) -> tuple[Term, Term]:
    """The output sites in order, and the keys of their windows' corners."""
    columns = list(columns)
    for axis in range(len(geometry.shape)):  # turn one coordinate at a time into the output's
        rows, windows = _windows_on_axis(g, columns[1 + axis], geometry, axis)
        columns = [g.GatherElements(column, rows) for column in columns]
        columns[1 + axis] = windows

    corners, positions = _sorted(g, _keys(columns, geometry.key_steps * [1, *geometry.strides]))
    last_of_equals = g.where_true(corners.cut(0, -1) < corners.cut(1))
    chosen = g.GatherElements(positions, last_of_equals)
    sites = g.Concat(*(g.GatherElements(column, chosen).new_axis(1) for column in columns), axis=1)
    return sites, g.GatherElements(corners, last_of_equals)


def _first_not_below(g: Trace, keys: Term, wanted: Term) -> Term:
    """Each answer lies among `span` keys from `low`, and every step halves that."""

    def halve(step: Term, low: Term, span: Term) -> list[Term]:
        half = span // 2
        is_below = g.GatherElements(keys, low + (half - 1)) < wanted
        rest = span - half
        return [rest > 1, low + is_below.to(np.int64) * half, rest]

    start = [Carried(wanted * 0, np.int64, 1), Carried(keys.size().reshape(), np.int64, 0)]
    low, _ = g.loop(64, halve, start, stops_early=True)
    return low


def _table(g: Trace, keys: Term, rows: Term, corners: Term, geometry: Geometry) -> Term:
    wanted = (corners.new_axis(1) + geometry.line_offsets).reshape(-1)
    at = _first_not_below(g, keys, wanted)
    rows, taps = rows.to(np.int32), []
    for tap in range(geometry.line_length):
        found = g.GatherElements(keys, at).equals(wanted + tap)
        taps.append(g.Where(found, g.GatherElements(rows, at), np.int32(-1)).new_axis(1))
        if tap + 1 < geometry.line_length:
            at = at + found.to(np.int64)
    return g.Concat(*taps, axis=1).reshape(corners.size(), geometry.taps)


def check(checks: RunChecks) -> None:
    shape = checks.sizes["spatial_shape"]
    has_columns = checks.equal(checks.sizes["1+D"], 1 + len(shape))
    checks.require(has_columns, f"input 'indices' must have {1 + len(shape)} columns")
    indices = checks.passed(checks.inputs["indices"])
    last = (np.array([2**31, *shape]) - 1).astype(np.int32)
    is_off_grid = (indices < np.int32(0)) | (indices > last)
    checks.refuse(is_off_grid, "input 'indices' has a site off the grid, or a negative batch")


def _batches_are_few(g: Trace, batches: Term, geometry: Geometry) -> Term:
    """The 0 of a check that this runtime's int64 can hold the keys. OpenVINO's has 32 bits."""
    cells = math.prod(geometry.padded_shape)
    batches = g.vector(0, batches)
    # OpenVINO cuts a constant down to 2^31 - 1 after it has folded what it can.
    has_64_bits = (g.Min(batches.cut(0, 1), 0) + MOST_KEYS).to(np.float32) > 2.0**32
    last_in_64_bits, last_in_32_bits = MOST_KEYS // cells - 1, (2**31 - 1) // cells - 1
    last = g.Where(has_64_bits, min(last_in_64_bits, 2**31 - 1), last_in_32_bits)
    message = "the grids of all batches have more cells than this runtime's integers can number"
    return g.require(g.where_true(batches > last).size().equals(0), message)


def _sites_are_distinct(g: Trace, sorted_keys: Term) -> Term:
    """The 0 of that check."""
    repeats = g.where_true(sorted_keys.cut(0, -1).equals(sorted_keys.cut(1)))
    return g.require(repeats.size().equals(0), "input 'indices' has a site twice")


def build(g: Trace, indices: Term, **attrs: Any) -> list[Term]:
    geometry = Geometry.of(**attrs)
    wide, steps = indices.to(np.int64), geometry.key_steps
    wide = wide - _batches_are_few(g, wide.take(0, axis=1), geometry)
    columns = [wide.take(axis, axis=1) for axis in range(len(steps))]
    unpadded = _keys(columns, steps)
    keys, rows = _sorted(g, unpadded + geometry.padding_offset)
    zero = _sites_are_distinct(g, keys)
    rows = rows - zero
    if attrs["submanifold"]:  # a centred window's corner is its site, moved back by the padding
        return [_table(g, keys, rows, unpadded, geometry), (wide - zero).to(np.int32)]
    sites, corners = _regular_sites(g, [column - zero for column in columns], geometry)
    return [_table(g, keys, rows, corners, geometry), sites.to(np.int32)]
