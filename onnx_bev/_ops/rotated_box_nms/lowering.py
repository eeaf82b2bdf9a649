"""A Loop with one step for each kept box, which drops the boxes that it overlaps."""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.common.boxes.lowering import Boxes, iou, measure
from onnx_bev._ops.common.run_checks import RunChecks
from onnx_bev._tracing import Carried, Term, Trace


def check(checks: RunChecks) -> None:
    checks.finite("boxes")
    checks.finite("scores")


def build(g: Trace, boxes: Term, scores: Term, *, iou_threshold: float) -> list[Term]:
    # A score of -inf marks a box that is done with. One such box keeps tensors from being empty.
    scores = g.Concat(scores, [-np.inf], axis=0)
    measured = measure(g, g.Concat(boxes, g.full([1, 7], 0.0), axis=0))
    count = scores.size()
    positions = g.arange(count)

    def body(step: Term, scores_left: Term, keep: Term) -> list[Term]:
        """No shape changes from step to step, since OpenVINO assumes so."""
        best = g.ArgMax(scores_left)
        is_real = scores_left.take(best) > -np.inf
        keep = g.Where(positions.equals(step) & is_real, best, keep)
        best_box = Boxes(*(column.take(best) for column in measured))
        overlaps = iou(g, best_box, measured) > np.float64(iou_threshold)
        done = overlaps | positions.equals(best)
        scores_left = g.Where(done, -np.inf, scores_left)
        return [g.ReduceMax(scores_left, keepdims=0) > -np.inf, scores_left, keep]

    carried = [Carried(scores, np.float32, 1), Carried(g.full([count], -1), np.int64, 1)]
    _, keep = g.loop(count, body, carried, stops_early=True)
    return [keep.take(g.where_true(keep >= 0))]
