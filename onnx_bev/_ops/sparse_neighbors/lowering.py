"""Binary searches in the sorted keys, all at once; see `Geometry` for the keys.

A dense grid of row numbers would be simpler, but a real one has a hundred million cells.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_bev._ops.sparse_neighbors.geometry import Geometry
from onnx_bev._ops.sparse_neighbors.spec import MOST_KEYS
from onnx_bev._tracing import Carried, Term, Trace


def _sorted(g: Trace, keys: Term) -> list[Term]:
    """The keys in order and their positions, with one more at the end that exceeds them all."""
    keys = g.vector(keys, MOST_KEYS)
    return g.TopK(keys, keys.size(), largest=0, outputs=2)


def _regular_corners(g: Trace, columns: list[Term], geometry: Geometry) -> Term:
    """The keys of the corners of the windows that hold a site, in order."""
    rows = g.arange(columns[0].size())
    corners = columns[0] * geometry.key_steps[0]
    for axis, taps in enumerate(geometry.kernel):
        stride = geometry.strides[axis]
        shifts = geometry.pads[axis] - np.arange(taps) * geometry.dilations[axis]
        places = (g.GatherElements(columns[axis + 1], rows).new_axis(1) + shifts).reshape(-1)
        on_grid = (places >= 0) & (places < geometry.output_shape[axis] * stride)
        chosen = g.where_true(on_grid & g.Mod(places, stride).equals(0))
        earlier = chosen / taps
        rows = g.GatherElements(rows, earlier)
        on_axis = g.GatherElements(places, chosen) * geometry.key_steps[axis + 1]
        corners = g.GatherElements(corners, earlier) + on_axis
    corners, _ = _sorted(g, corners)
    return g.GatherElements(corners, g.where_true(corners.cut(0, -1) < corners.cut(1)))


def _first_not_below(g: Trace, keys: Term, wanted: Term) -> Term:
    """Each answer lies among `span` keys from `low`, and every step halves that."""

    def halve(step: Term, low: Term, span: Term) -> list[Term]:
        half = span / 2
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


def build(g: Trace, indices: Term, **attrs: Any) -> list[Term]:
    geometry = Geometry.of(**attrs)
    wide, steps = indices.to(np.int64), geometry.key_steps
    columns = [wide.take(axis, axis=1) for axis in range(len(steps))]
    unpadded = columns[0] * steps[0]
    for column, step in zip(columns[1:], steps[1:], strict=True):
        unpadded = unpadded + column * step
    keys, rows = _sorted(g, unpadded + geometry.padding_offset)
    if attrs["submanifold"]:  # a centred window's corner is its site, moved back by the padding
        return [_table(g, keys, rows, unpadded, geometry), indices]

    corners = _regular_corners(g, columns, geometry)
    places = g.Mod(corners.new_axis(1) / steps, [MOST_KEYS, *geometry.padded_shape])
    sites = places / [1, *geometry.strides]
    return [_table(g, keys, rows, corners, geometry), sites.to(np.int32)]
