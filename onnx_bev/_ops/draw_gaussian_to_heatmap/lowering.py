"""A Loop over the classes, and within it over chunks of boxes, with four million cells at once.

A box is a row times a column.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Carried, Stacked, Term, Trace

_CELLS = 2**22
"""Cells of boxes' planes alive at once."""


def check(checks: RunChecks) -> None:
    count, classes = checks.sizes["n"], checks.sizes["num_classes"]
    for name in ("mask", "cur_class_id"):
        checks.require(checks.size(name, 0) >= count, f"input {name!r} must cover every box")
    mask = checks.inputs["mask"].cut(0, count).to(bool)
    ids = checks.passed(checks.inputs["cur_class_id"]).cut(0, count).to(np.int64)
    is_drawn = mask & (ids >= 1)
    checks.refuse(is_drawn & (ids > classes), f"input 'cur_class_id' has an id above {classes}")
    is_negative = checks.inputs["radius"] < np.int32(0)
    checks.refuse(is_drawn & is_negative, "input 'radius' must not be negative")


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
    height, width = feature_map_size_y, feature_map_size_x
    count = radius.size()
    chunk = max(1, _CELLS // (height * width))
    drawn_ids = g.Where(mask.cut(0, count).to(bool), ids.cut(0, count).to(np.int64), 0)
    # Box 0 is padding, with a radius that reaches nothing. It keeps every chunk from being empty.
    ids = g.vector(0, drawn_ids)
    radius = g.vector(-1, radius.to(np.int64)).new_axis(1)
    xs = g.vector(0, center_int.take(0).to(np.int64)).new_axis(1)
    ys = g.vector(0, center_int.take(1).to(np.int64)).new_axis(1)

    def profile(centers: Term, boxes: Term, size: int) -> Term:
        """`[boxes, size]`: each box's Gaussian along one axis."""
        offset = g.Abs(g.Range(0, size, 1) - centers.take(boxes))
        reach = radius.take(boxes)
        scaled = offset.to(np.float32) / (reach.to(np.float32) * 2.0 + 1.0)
        return g.Where(offset <= reach, g.Exp(scaled * scaled * -18.0), 0.0)

    def draw_class(number: Term) -> list[Term]:
        members = g.vector(0, g.where_true(ids.equals(number + 1)))

        def draw_chunk(step: Term, plane: Term) -> list[Term]:
            first = (step * chunk).reshape(1)
            boxes = members.cut(first, first + chunk)
            bumps = profile(ys, boxes, height).new_axis(2) * profile(xs, boxes, width).new_axis(1)
            return [g.Max(plane, g.ReduceMax(bumps, [0], keepdims=0))]

        chunks = (members.size() + (chunk - 1)) // chunk
        return g.loop(chunks, draw_chunk, [Carried(g.full([height, width], 0.0), np.float32, 2)])

    (planes,) = g.loop(num_classes, draw_class, stacked=[Stacked(np.float32, 2)])
    return [planes.reshape(num_classes, height, width)]
