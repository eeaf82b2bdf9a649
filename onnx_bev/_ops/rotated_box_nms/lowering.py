"""A Loop that keeps the best box left and drops those it overlaps, by the kernel's integral over edges."""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.rotated_box_nms.spec import NEGLIGIBLE
from onnx_bev._tracing import Term, Trace

_F = np.float64
_ALONG, _ACROSS = np.array([[-1, 1, 1, -1], [1, 1, -1, -1]], _F)[:, :, None]  # the corners, clockwise


def _overlaps(g: Trace, best: Term, others: Term, threshold: float) -> Term:
    """Which columns of `others` overlap `best` too much. Rows: x, y, half sizes, cosine, sine."""

    def clip(values: Term, limit: Term) -> Term:
        return g.Min(g.Max(values, -limit), limit)

    def divide(top: Term, bottom: Term) -> Term:
        return top / g.Where(bottom.equals(_F(0)), _F(1), bottom)

    cx, cy, w, h, cos, sin = (best.take(row) for row in range(6))
    x, y, other_w, other_h, other_cos, other_sin = (others.take(row) for row in range(6))
    turn_cos, turn_sin = other_cos * cos + other_sin * sin, other_sin * cos - other_cos * sin
    along, across = other_w * _ALONG, other_h * _ACROSS
    x0 = (x - cx) * cos + (y - cy) * sin + (along * turn_cos - across * turn_sin)
    y0 = (y - cy) * cos - (x - cx) * sin + (along * turn_sin + across * turn_cos)
    x1, y1 = x0.take([1, 2, 3, 0]), y0.take([1, 2, 3, 0])
    start, end, slope = clip(x0, w), clip(x1, w), divide(y1 - y0, x1 - x0)
    first, last = y0 + slope * (start - x0), y0 + slope * (end - x0)
    low, high = g.Min(first, last), g.Max(first, last)
    bottom, top = clip(low, h), clip(high, h)
    integral = (top - bottom) * (top + bottom) / _F(2) + h * ((high - top) - (bottom - low))
    mean = g.Where(bottom.equals(top), top, divide(integral, high - low))
    area, other_area = w * h * _F(4), other_w * other_h * _F(4)
    smaller = g.Min(area, other_area)
    shared = g.Min(g.ReduceSum((end - start) * mean, [0], keepdims=0), smaller)
    return (shared > smaller * _F(NEGLIGIBLE)) & (divide(shared, area + other_area - shared) > _F(threshold))


def build(g: Trace, boxes: Term, scores: Term, *, iou_threshold: float) -> list[Term]:
    # A score of -inf marks a box that is done with. One such box keeps the tensors from being empty.
    scores = g.Concat(scores, [-np.inf], axis=0)
    planar = g.Transpose(g.Concat(boxes, g.full([1, 7], 0.0), axis=0)).to(_F)
    yaw = planar.cut(6)
    cos = g.Sin(yaw + _F(np.pi / 2))  # older onnxruntimes have no float64 Cos
    shapes = g.Concat(planar.cut(0, 2), g.Max(planar.cut(3, 5), _F(0)) / _F(2), cos, g.Sin(yaw), axis=0)

    positions = g.arange(scores.size())

    def body(step: Term, left: Term, keep: Term) -> list[Term]:
        """No shape changes from step to step, since OpenVINO assumes so."""
        best = g.ArgMax(left)
        done = _overlaps(g, shapes.take(best, axis=1), shapes, iou_threshold) | positions.equals(best)
        keep = g.Where(positions.equals(step) & (left.take(best) > -np.inf), best, keep)
        left = g.Where(done, -np.inf, left)
        return [g.ReduceMax(left, keepdims=0) > -np.inf, left, keep]

    carried = [(scores, np.float32, 1), (g.full([scores.size()], -1), np.int64, 1)]
    _, keep = g.loop(scores.size(), body, carried, go_on=g.term(True))
    return [keep.take(g.NonZero(keep >= 0).reshape(-1))]
