"""The integral that `kernel.py` explains, in standard operators."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnx_bev._ops.common.boxes import NEGLIGIBLE
from onnx_bev._tracing import Term, Trace

_F = np.float64
# A box's corners, clockwise, in half sizes along and across it.
_ALONG = np.array([[-1], [1], [1], [-1]], _F)
_ACROSS = np.array([[1], [1], [-1], [-1]], _F)
_NEXT_CORNER = [1, 2, 3, 0]


class Boxes(NamedTuple):
    x: Term
    y: Term
    half_w: Term
    half_h: Term
    cos: Term
    sin: Term

    def area(self) -> Term:
        return self.half_w * self.half_h * _F(4)


def measure(g: Trace, boxes: Term) -> Boxes:
    x, y, _, dx, dy, _, yaw = (boxes.take(column, axis=1).to(_F) for column in range(7))
    half_w, half_h = (g.Max(size, _F(0)) / _F(2) for size in (dx, dy))
    cos = g.Sin(yaw + _F(np.pi / 2))  # older onnxruntimes have no float64 Cos
    return Boxes(x, y, half_w, half_h, cos, g.Sin(yaw))


def _clip(g: Trace, values: Term, limit: Term) -> Term:
    return g.Min(g.Max(values, -limit), limit)


def _divide(g: Trace, top: Term, bottom: Term) -> Term:
    """A quotient that stays finite where `bottom` is 0. It is never used there."""
    return top / g.Where(bottom.equals(_F(0)), _F(1), bottom)


def _corners(frame: Boxes, others: Boxes) -> tuple[Term, Term]:
    """The x and y of the others' corners, `[4, N]`, as seen from the boxes of `frame`."""
    dx, dy = others.x - frame.x, others.y - frame.y
    turn_cos = others.cos * frame.cos + others.sin * frame.sin
    turn_sin = others.sin * frame.cos - others.cos * frame.sin
    along, across = others.half_w * _ALONG, others.half_h * _ACROSS
    x = dx * frame.cos + dy * frame.sin + (along * turn_cos - across * turn_sin)
    y = dy * frame.cos - dx * frame.sin + (along * turn_sin + across * turn_cos)
    return x, y


def _integral(g: Trace, frame: Boxes, others: Boxes) -> Term:
    w, h = frame.half_w, frame.half_h
    x0, y0 = _corners(frame, others)
    x1, y1 = x0.take(_NEXT_CORNER), y0.take(_NEXT_CORNER)
    start, end = _clip(g, x0, w), _clip(g, x1, w)
    slope = _divide(g, y1 - y0, x1 - x0)
    y_at_start, y_at_end = y0 + slope * (start - x0), y0 + slope * (end - x0)
    low, high = g.Min(y_at_start, y_at_end), g.Max(y_at_start, y_at_end)
    bottom, top = _clip(g, low, h), _clip(g, high, h)
    within = (top - bottom) * (top + bottom) / _F(2)
    beyond = h * ((high - top) - (bottom - low))
    mean = g.Where(bottom.equals(top), top, _divide(g, within + beyond, high - low))
    return g.ReduceSum((end - start) * mean, [0], keepdims=0)


def shared_area(g: Trace, boxes: Boxes, others: Boxes) -> Term:
    """The float64 area that each of the others shares with the one box, or with its own."""
    smaller = g.Min(boxes.area(), others.area())
    shared = g.Min(_integral(g, boxes, others), smaller)
    return g.Where(shared > smaller * _F(NEGLIGIBLE), shared, _F(0))


def iou(g: Trace, box: Boxes, others: Boxes) -> Term:
    """The float64 IoU of one box with each of the others."""
    shared = shared_area(g, box, others)
    return _divide(g, shared, box.area() + others.area() - shared)
