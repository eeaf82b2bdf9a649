"""A test of all pairs' circles, then a Loop over chunks of the pairs that pass it.

Memory is a few times that of the result.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.boxes_overlap_bev.spec import AREA, COLUMNS, FIVE_COLUMNS, IOU, LEAST_DIVISOR
from onnx_bev._ops.common.boxes.lowering import Boxes, measure, shared_area
from onnx_bev._ops.common.rows import Rows, in_chunks, with_spare_row
from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Term, Trace

_ELEMENTS_PER_PAIR = 256
"""For its geometry, which has many small tensors."""
_ROUNDING_MARGIN = 1.001


def _measured(g: Trace, boxes: Term, format_flag: int, clockwise: int) -> Boxes:
    """The boxes, and then one with no area, so that there is always a box to take."""
    signs = np.array([1, 1, 1, 1, 1, 1, 1 if clockwise else -1], np.float32)
    boxes = boxes.take(COLUMNS[format_flag], axis=1) * signs
    return measure(g, with_spare_row(g, boxes, 0.0, 7))


def _circles_meet(g: Trace, a: Boxes, b: Boxes) -> Term:
    def circle(boxes: Boxes) -> list[Term]:
        radius = g.Sqrt(boxes.half_w * boxes.half_w + boxes.half_h * boxes.half_h)
        return [boxes.x.to(np.float32), boxes.y.to(np.float32), radius.to(np.float32)]

    (a_x, a_y, a_radius), (b_x, b_y, b_radius) = circle(a), circle(b)
    dx, dy = a_x.new_axis(1) - b_x, a_y.new_axis(1) - b_y
    reach = (a_radius * _ROUNDING_MARGIN).new_axis(1) + b_radius * _ROUNDING_MARGIN
    return dx * dx + dy * dy <= reach * reach


def _overlaps(g: Trace, a: Boxes, b: Boxes, rows: Term, columns: Term, mode_flag: int) -> Term:
    """One result for each of the pairs `rows[i]` and `columns[i]`."""
    count = rows.size()
    rows, columns = with_spare_row(g, rows, 0), with_spare_row(g, columns, 0)

    def compute(pairs: Term) -> list[Term]:
        row, column = rows.take(pairs), columns.take(pairs)
        box_a = Boxes(*(values.take(row) for values in a))
        box_b = Boxes(*(values.take(column) for values in b))
        shared = shared_area(g, box_a, box_b)
        if mode_flag == AREA:
            return [shared.to(np.float32)]
        divisor = box_a.area() + box_b.area() - shared if mode_flag == IOU else box_a.area()
        return [(shared / g.Max(divisor, np.float64(LEAST_DIVISOR))).to(np.float32)]

    return in_chunks(g, count, g.vector(_ELEMENTS_PER_PAIR), compute, [Rows(np.float32, [])])[0]


def check(checks: RunChecks) -> None:
    sizes = checks.sizes
    width = 5 if sizes["format_flag"] == FIVE_COLUMNS else 7
    checks.require(checks.equal(sizes["K"], width), f"a box must have {width} columns")
    if sizes["aligned"]:
        checks.require(checks.equal(sizes["N"], sizes["M"]), "aligned boxes must be equally many")
    checks.finite("boxes_a")
    checks.finite("boxes_b")


def build(
    g: Trace,
    boxes_a: Term,
    boxes_b: Term,
    *,
    format_flag: int,
    clockwise: int,
    mode_flag: int,
    aligned: int,
    margin: float,
) -> list[Term]:
    a, b = (_measured(g, boxes, format_flag, clockwise) for boxes in (boxes_a, boxes_b))
    if aligned:
        each = g.arange(a.x.size())
        return [_overlaps(g, a, b, each, each, mode_flag).cut(0, -1)]

    # The two added boxes are one point, so at least their circles meet.
    near = g.NonZero(_circles_meet(g, a, b))
    overlaps = _overlaps(g, a, b, near.take(0), near.take(1), mode_flag)
    result = g.ScatterND(g.full([a.x.size(), b.x.size()], 0.0), near.transpose(1, 0), overlaps)
    return [g.Slice(result, [0, 0], [-1, -1])]
