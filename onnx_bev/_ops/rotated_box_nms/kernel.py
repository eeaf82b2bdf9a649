"""Rotated NMS. A k-d tree of bounding rectangles finds the few boxes that a kept one can overlap."""

from __future__ import annotations

import math

import numpy as np

from onnx_bev._compute.context import Context
from onnx_bev._compute.jit import helper, kernel
from onnx_bev._compute.kdtree import kd_order, leaf_count
from onnx_bev._ops.rotated_box_nms.spec import NEGLIGIBLE
from onnx_bev._spec import Array

_LEAF_SIZE = 16


@helper
def _under_edge(x0: float, y0: float, x1: float, y1: float, w: float, h: float) -> float:
    """The integral of clip(y, -h, h) along an edge, over x in [-w, w]."""
    start, end = min(max(x0, -w), w), min(max(x1, -w), w)
    if start == end:
        return 0.0
    slope = (y1 - y0) / (x1 - x0)
    first, last = y0 + slope * (start - x0), y0 + slope * (end - x0)
    low, high = min(first, last), max(first, last)
    bottom, top = min(max(low, -h), h), min(max(high, -h), h)
    if bottom == top:
        return (end - start) * top
    inside = (top - bottom) * (top + bottom) / 2
    return (end - start) * (inside + h * ((high - top) - (bottom - low))) / (high - low)


@helper
def _iou(shapes: Array, a: int, b: int) -> float:
    """In the frame of the smaller box, the shared area is a sum over the other's edges (Green's theorem)."""
    if shapes[a, 2] * shapes[a, 3] > shapes[b, 2] * shapes[b, 3]:
        a, b = b, a
    w, h, cos, sin = shapes[a, 2], shapes[a, 3], shapes[a, 4], shapes[a, 5]
    dx, dy = shapes[b, 0] - shapes[a, 0], shapes[b, 1] - shapes[a, 1]
    x, y = dx * cos + dy * sin, dy * cos - dx * sin
    turn_cos, turn_sin = shapes[b, 4] * cos + shapes[b, 5] * sin, shapes[b, 5] * cos - shapes[b, 4] * sin
    ux, uy, vx, vy = shapes[b, 2] * turn_cos, shapes[b, 2] * turn_sin, -shapes[b, 3] * turn_sin, shapes[b, 3] * turn_cos
    shared = 0.0
    for _ in range(4):  # clockwise
        shared += _under_edge(x - ux + vx, y - uy + vy, x + ux + vx, y + uy + vy, w, h)
        ux, uy, vx, vy = -vx, -vy, ux, uy
    smaller = 4 * w * h
    shared = min(shared, smaller)
    return shared / (smaller + 4 * shapes[b, 2] * shapes[b, 3] - shared) if shared > NEGLIGIBLE * smaller else 0.0


@helper
def _meet(rectangles: Array, a: int, b: int) -> bool:
    return (
        (rectangles[a, 0] <= rectangles[b, 2])
        & (rectangles[b, 0] <= rectangles[a, 2])
        & (rectangles[a, 1] <= rectangles[b, 3])
        & (rectangles[b, 1] <= rectangles[a, 3])
    )


@kernel
def _suppress(boxes: Array, centers: Array, leaves: int, threshold: float, pending: Array, kept: Array) -> None:
    """Set `kept` for the survivors among `boxes`, which come best first. `pending` starts all true."""
    count = len(boxes)
    order = np.empty(count, np.int64)
    kd_order(centers, leaves, order)
    shapes = np.empty((count, 6))  # x, y, half sizes, cosine, sine
    rectangles = np.empty((2 * leaves + count, 4))  # of the nodes, then of the boxes
    for box in range(count):
        x, y = np.float64(boxes[box, 0]), np.float64(boxes[box, 1])
        w, h, yaw = np.float64(boxes[box, 3]) / 2, np.float64(boxes[box, 4]) / 2, np.float64(boxes[box, 6])
        cos, sin = math.cos(yaw), math.sin(yaw)
        shapes[box, 0], shapes[box, 1], shapes[box, 2], shapes[box, 3] = x, y, w, h
        shapes[box, 4], shapes[box, 5] = cos, sin
        reach_x, reach_y = w * abs(cos) + h * abs(sin), w * abs(sin) + h * abs(cos)
        if w <= 0 or h <= 0:  # no area: it meets nothing
            reach_x = reach_y = np.float64(-np.inf)
        row = 2 * leaves + box
        rectangles[row, 0], rectangles[row, 1] = x - reach_x, y - reach_y
        rectangles[row, 2], rectangles[row, 3] = x + reach_x, y + reach_y
    for node in range(2 * leaves - 1, 0, -1):
        rectangles[node, 0] = rectangles[node, 1] = np.inf
        rectangles[node, 2] = rectangles[node, 3] = -np.inf
        leaf = node - leaves
        low, high = (count * leaf // leaves, count * (leaf + 1) // leaves) if leaf >= 0 else (2 * node, 2 * node + 2)
        for i in range(low, high):
            row = 2 * leaves + order[i] if leaf >= 0 else i
            for axis in range(2):
                rectangles[node, axis] = min(rectangles[node, axis], rectangles[row, axis])
                rectangles[node, 2 + axis] = max(rectangles[node, 2 + axis], rectangles[row, 2 + axis])

    stack = np.empty(64, np.int64)
    for box in range(count):
        kept[box], pending[box] = pending[box], False
        stack[0], depth = 1, 1 if kept[box] else 0
        while depth:
            depth -= 1
            node = stack[depth]
            if not _meet(rectangles, node, 2 * leaves + box):
                continue
            if node < leaves:
                stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
                depth += 2
                continue
            for i in range(count * (node - leaves) // leaves, count * (node - leaves + 1) // leaves):
                other = order[i]
                if pending[other] & _meet(rectangles, 2 * leaves + box, 2 * leaves + other):
                    pending[other] = not _iou(shapes, box, other) > threshold


def run(ctx: Context, boxes: Array, scores: Array, *, iou_threshold: float) -> tuple[Array]:
    # Integers that sort like (-score, index): NumPy sorts those with SIMD, but has no such stable sort.
    bits = (np.float32(0) - scores).view(np.int32).astype(np.int64)
    ranking = np.sort((bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | np.arange(len(scores))) & 0xFFFFFFFF
    if iou_threshold == 1:  # no IoU is above 1, and piled-up boxes would cost a test for every pair
        return (ranking,)
    ranked, kept = boxes.take(ranking, axis=0), np.empty(len(boxes), bool)
    centers = np.ascontiguousarray(ranked[:, :2].T)
    _suppress(ranked, centers, leaf_count(len(boxes), _LEAF_SIZE), iou_threshold, np.ones(len(boxes), bool), kept)
    return (ranking[kept],)
