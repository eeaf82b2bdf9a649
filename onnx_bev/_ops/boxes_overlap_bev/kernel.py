"""Most pairs are far apart. A vector test of upright rectangles leaves few for exact geometry."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.simd import highest_bit, less, load, splat
from onnx_bev._opdef import Array
from onnx_bev._ops.boxes_overlap_bev.spec import AREA, COLUMNS, IOU, LEAST_DIVISOR
from onnx_bev._ops.common.boxes.kernel import X, Y, area, measure, reach, shared_area

_WIDTH = 32
"""The boxes that one step tests."""
_LEFT, _RIGHT, _BOTTOM, _TOP = range(4)
_PAIR_NS = 60


@kernel
def _measure_all(boxes: Array, shapes: Array, edges: Array) -> None:
    """Fill in `shapes`, and in `edges` a column for each box with an area: a rectangle round it."""
    down, up = np.float32(-np.inf), np.float32(np.inf)
    for box in range(len(boxes)):
        measure(boxes, box, shapes)
        if area(shapes, box) == 0:
            continue
        x, y = shapes[box, X], shapes[box, Y]
        reach_x, reach_y = reach(shapes, box)
        # One step outward makes up for rounding to float32.
        edges[_LEFT, box] = np.nextafter(np.float32(x - reach_x), down)
        edges[_RIGHT, box] = np.nextafter(np.float32(x + reach_x), up)
        edges[_BOTTOM, box] = np.nextafter(np.float32(y - reach_y), down)
        edges[_TOP, box] = np.nextafter(np.float32(y + reach_y), up)


@helper
def _overlap(shapes: Array, a: int, b: int, mode_flag: int) -> float:
    shared = shared_area(shapes, a, b)
    if mode_flag == AREA:
        return shared
    only_in_b = area(shapes, b) - shared if mode_flag == IOU else 0.0
    return shared / max(area(shapes, a) + only_in_b, LEAST_DIVISOR)


@helper
def _edges_from(edges: Array, side: int, first: int) -> Any:
    return load(edges, side * edges.shape[1] + first, _WIDTH)


@helper
def _near(edges: Array, box: int, first: int) -> int:
    """A bit for each box from `first` on whose rectangle meets that of `box`."""
    return (
        less(splat(edges[_LEFT, box], _WIDTH), _edges_from(edges, _RIGHT, first))
        & less(_edges_from(edges, _LEFT, first), splat(edges[_RIGHT, box], _WIDTH))
        & less(splat(edges[_BOTTOM, box], _WIDTH), _edges_from(edges, _TOP, first))
        & less(_edges_from(edges, _BOTTOM, first), splat(edges[_TOP, box], _WIDTH))
    )


@kernel
def _all_pairs(
    shapes: Array, edges: Array, mode_flag: int, out: Array, start: int, stop: int
) -> None:
    rows, columns = out.shape
    for a in range(start, stop):
        out[a] = 0
        for first in range(0, columns, _WIDTH):
            near = _near(edges, a, rows + first)
            while near:
                bit = highest_bit(near)
                near ^= 1 << bit
                out[a, first + bit] = _overlap(shapes, a, rows + first + bit, mode_flag)


@kernel
def _aligned_pairs(shapes: Array, mode_flag: int, out: Array, start: int, stop: int) -> None:
    for a in range(start, stop):
        out[a] = _overlap(shapes, a, len(out) + a, mode_flag)


def run(
    ctx: Context,
    boxes_a: Array,
    boxes_b: Array,
    *,
    format_flag: int,
    clockwise: int,
    mode_flag: int,
    aligned: int,
    margin: float,
) -> tuple[Array]:
    rows, columns = len(boxes_a), len(boxes_b)
    boxes = np.concatenate([boxes_a, boxes_b]).take(COLUMNS[format_flag], axis=1)
    if not clockwise:
        boxes[:, 6] *= -1
    shapes = np.empty((len(boxes), 6))
    # NaN meets nothing. It stays for boxes with no area, and in the columns past the last box.
    edges = np.full((4, len(boxes) + _WIDTH), np.nan, np.float32)
    _measure_all(boxes, shapes, edges)

    if aligned:
        out = ctx.buffer("out", (rows,))
        ctx.split(rows, rows * _PAIR_NS, _aligned_pairs, shapes, mode_flag, out)
    else:
        out = ctx.buffer("out", (rows, columns))
        ctx.split(rows, out.size, _all_pairs, shapes, edges, mode_flag, out)
    return (out,)
