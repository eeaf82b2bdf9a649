"""The overlap of two rotated rectangles, for kernels.

In the frame of the smaller box, that box is |x| <= w, |y| <= h. By Green's theorem, the area that
the other box shares with it is the sum, over the other's edges, of the integral of y clipped to
[-h, h], for x clipped to [-w, w]. That needs no list of the polygon's corners.
"""

from __future__ import annotations

import math

import numpy as np

from onnx_bev._compute.jit import helper
from onnx_bev._opdef import Array
from onnx_bev._ops.common.boxes import NEGLIGIBLE

X, Y, HALF_W, HALF_H, COS, SIN = range(6)
"""The columns of `shapes`, a float64 array with a row for each box."""


@helper
def measure(boxes: Array, box: int, shapes: Array) -> None:
    """Fill in a box's row of `shapes`."""
    x, y = np.float64(boxes[box, 0]), np.float64(boxes[box, 1])
    half_w = max(np.float64(boxes[box, 3]) / 2, 0.0)
    half_h = max(np.float64(boxes[box, 4]) / 2, 0.0)
    yaw = np.float64(boxes[box, 6])
    cos, sin = math.cos(yaw), math.sin(yaw)
    shapes[box, X], shapes[box, Y] = x, y
    shapes[box, HALF_W], shapes[box, HALF_H] = half_w, half_h
    shapes[box, COS], shapes[box, SIN] = cos, sin


@helper
def area(shapes: Array, box: int) -> float:
    return 4 * shapes[box, HALF_W] * shapes[box, HALF_H]


@helper
def reach(shapes: Array, box: int) -> tuple[float, float]:
    """How far a box reaches from its middle, along x and along y."""
    half_w, half_h = shapes[box, HALF_W], shapes[box, HALF_H]
    cos, sin = abs(shapes[box, COS]), abs(shapes[box, SIN])
    return half_w * cos + half_h * sin, half_w * sin + half_h * cos


@helper
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@helper
def _under_edge(x0: float, y0: float, x1: float, y1: float, w: float, h: float) -> float:
    """The integral of the clipped y along the edge from (x0, y0) to (x1, y1)."""
    start, end = _clip(x0, w), _clip(x1, w)
    if start == end:
        return 0.0
    slope = (y1 - y0) / (x1 - x0)
    y_at_start = y0 + slope * (start - x0)
    y_at_end = y0 + slope * (end - x0)
    low, high = min(y_at_start, y_at_end), max(y_at_start, y_at_end)
    bottom, top = _clip(low, h), _clip(high, h)
    if bottom == top:
        return (end - start) * top
    # y runs evenly from low to high. Integrate over y: the part within the box, then those beyond.
    within = (top - bottom) * (top + bottom) / 2
    beyond = h * ((high - top) - (bottom - low))
    return (end - start) * (within + beyond) / (high - low)


@helper
def _integral(shapes: Array, frame: int, other: int) -> float:
    cos, sin = shapes[frame, COS], shapes[frame, SIN]
    dx = shapes[other, X] - shapes[frame, X]
    dy = shapes[other, Y] - shapes[frame, Y]
    x, y = dx * cos + dy * sin, dy * cos - dx * sin
    turn_cos = shapes[other, COS] * cos + shapes[other, SIN] * sin
    turn_sin = shapes[other, SIN] * cos - shapes[other, COS] * sin
    # From the other box's centre, v leads to the middle of an edge and u along that edge.
    ux, uy = shapes[other, HALF_W] * turn_cos, shapes[other, HALF_W] * turn_sin
    vx, vy = -shapes[other, HALF_H] * turn_sin, shapes[other, HALF_H] * turn_cos
    w, h = shapes[frame, HALF_W], shapes[frame, HALF_H]
    shared = 0.0
    for _ in range(4):
        shared += _under_edge(x - ux + vx, y - uy + vy, x + ux + vx, y + uy + vy, w, h)
        ux, uy, vx, vy = -vx, -vy, ux, uy  # on to the next edge, clockwise
    return shared


@helper
def shared_area(shapes: Array, a: int, b: int) -> float:
    if area(shapes, a) > area(shapes, b):
        a, b = b, a
    smaller = area(shapes, a)
    shared = min(_integral(shapes, a, b), smaller)
    return shared if shared > NEGLIGIBLE * smaller else 0.0


@helper
def iou(shapes: Array, a: int, b: int) -> float:
    """The IoU of two boxes that both have an area."""
    shared = shared_area(shapes, a, b)
    return shared / (area(shapes, a) + area(shapes, b) - shared)
