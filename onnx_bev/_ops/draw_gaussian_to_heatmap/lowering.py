"""A Loop over the classes, and within it over chunks of boxes, each drawn as a row times a column."""

from __future__ import annotations

import numpy as np

from onnx_bev._tracing import Term, Trace

_CELLS = 2**22
"""Cells of boxes' planes alive at once."""


def build(
    g: Trace,
    mask: Term,
    ids: Term,
    center_int: Term,
    radius: Term,
    *,
    num_classes: int,
    feature_map_size_x: int,
    feature_map_size_y: int,
) -> list[Term]:
    count, chunk = radius.size(), max(1, _CELLS // (feature_map_size_x * feature_map_size_y))
    # Box 0 is padding, with a radius that reaches nothing; it keeps every chunk from being empty.
    ids = g.vector(0, g.Where(mask.cut(0, count).to(bool), ids.cut(0, count).to(np.int64), 0))
    radius = g.vector(-1, radius.to(np.int64)).new_axis(1)
    xs, ys = (g.vector(0, center_int.take(axis).to(np.int64)).new_axis(1) for axis in range(2))

    def profile(centers: Term, boxes: Term, size: int) -> Term:
        offset, reach = g.Abs(g.Range(0, size, 1) - centers.take(boxes)), radius.take(boxes)
        scaled = offset.to(np.float32) / (reach.to(np.float32) * 2.0 + 1.0)
        return g.Where(offset <= reach, g.Exp(scaled * scaled * -18.0), 0.0)

    def draw_class(number: Term) -> list[Term]:
        members = g.vector(0, g.NonZero(ids.equals(number + 1)).reshape(-1))

        def draw_chunk(step: Term, plane: Term) -> list[Term]:
            boxes = members.cut((step * chunk).reshape(1), ((step + 1) * chunk).reshape(1))
            bumps = profile(ys, boxes, feature_map_size_y).new_axis(2) * profile(
                xs, boxes, feature_map_size_x
            ).new_axis(1)
            return [g.Max(plane, g.ReduceMax(bumps, [0], keepdims=0))]

        blank = g.full([feature_map_size_y, feature_map_size_x], 0.0)
        (plane,) = g.loop((members.size() + (chunk - 1)) / chunk, draw_chunk, [(blank, np.float32, 2)])
        return [plane]

    (planes,) = g.loop(num_classes, draw_class, stacked=[(np.float32, 2)])
    return [planes.reshape(num_classes, feature_map_size_y, feature_map_size_x)]
