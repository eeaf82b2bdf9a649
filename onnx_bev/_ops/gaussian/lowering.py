"""Elementwise operators and Gather, on all boxes at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Term, Trace


def _pair(attrs: Mapping[str, Any], name: str, dtype: Any = np.float32) -> Any:
    """The attributes `name_x` and `name_y`, as a column."""
    return np.array([[attrs[f"{name}_x"]], [attrs[f"{name}_y"]]], dtype)


def _truncate(g: Trace, values: Term) -> tuple[Term, Term]:
    """`values` as int32, or 0 where they do not fit; and where they do."""
    fits = (values >= -(2.0**31)) & (values < 2.0**31)
    return g.Where(fits, values, 0.0).to(np.int32), fits


def _radius(g: Trace, u: Term, v: Term, overlap: float) -> tuple[Term, Term]:
    """The radius for boxes of u by v cells, or 0 where there is none; and where there is one."""
    o, one, four = np.float32(overlap), np.float32(1), np.float32(4)
    quadratics = (
        (one, u + v, u * v * (one - o) / (one + o)),
        (four, (u + v) * 2.0, u * v * (one - o)),
        (four * o, (u + v) * (np.float32(-2) * o), u * v * (o - one)),
    )
    roots = [(b + g.Sqrt(b * b - c * (four * a))) / 2.0 for a, b, c in quadratics]
    radius, fits = _truncate(g, g.Min(*roots))
    # Runtimes differ on whether Min passes a NaN on, but a sum always does.
    exists = fits & (roots[0] + roots[1] + roots[2] > -np.inf)
    return g.Where(exists, radius, np.int32(0)), exists


def _targets(g: Trace, boxes: Term, offsets: Term, attrs: Mapping[str, Any]) -> Term:
    z, sizes, yaw, extras = boxes.cut(2, 3), boxes.cut(3, 6), boxes.cut(6, 7), boxes.cut(7)
    if attrs["norm_bbox"]:
        sizes = g.Log(sizes)
    angle = [g.Sin(yaw), g.Cos(yaw)]
    if attrs["flip_angle"]:
        angle.reverse()
    return g.Concat(offsets, z, sizes, *angle, extras, axis=0)


def check(checks: RunChecks) -> None:
    checks.require(checks.sizes["K"] >= 7, "input 'gt_boxes' must have at least 7 rows")


def build(g: Trace, gt_boxes: Term, *, num_max_objs: int, **attrs: Any) -> list[Term]:
    # Boxes of size zero are invalid, so padding the input gives the outputs their zeros.
    count = g.Min(gt_boxes.size(1), [num_max_objs])
    padding = g.full([gt_boxes.size(), num_max_objs - count], 0.0)
    boxes = g.Concat(gt_boxes.cut(0, count, axis=1), padding, axis=1)

    voxel_size, stride = _pair(attrs, "voxel_size"), float(attrs["feature_map_stride"])
    center = (boxes.cut(0, 2) - _pair(attrs, "pc_range")).divided_by(voxel_size).divided_by(stride)
    span = boxes.cut(3, 5).divided_by(voxel_size).divided_by(stride)
    cell, cell_fits = _truncate(g, center)
    radius, has_radius = _radius(g, span.take(0), span.take(1), attrs["gaussian_overlap"])

    on_map = (cell >= np.int32(0)) & (cell < _pair(attrs, "feature_map_size", np.int32))
    valid_along = cell_fits & on_map & (span > 0.0)
    valid = valid_along.take(0) & valid_along.take(1) & has_radius
    valid_cell = g.Where(valid, cell, np.int32(0))
    return [
        cell.cut(0, count, axis=1),
        g.Max(radius, np.int32(attrs["min_radius"])).cut(0, count),
        valid.to(np.uint8),
        valid_cell.take(1) * np.int32(attrs["feature_map_size_x"]) + valid_cell.take(0),
        g.Where(valid, _targets(g, boxes, center - cell.to(np.float32), attrs), 0.0),
    ]
