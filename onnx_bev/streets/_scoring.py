"""Comparing a detector's boxes with a scene's true ones."""

from __future__ import annotations

from collections import Counter

import numpy as np
from numpy.typing import ArrayLike

from onnx_bev import functional
from onnx_bev._errors import InputError
from onnx_bev._ops.boxes_overlap_bev.spec import IOU, SEVEN_COLUMNS
from onnx_bev.streets._scene import Scene


def score(
    scene: Scene, boxes: ArrayLike, labels: ArrayLike, least_iou: float = 0.25
) -> Counter[str]:
    """Count a detector's right and wrong boxes.

    Each box in turn takes the true box of its class that it overlaps most, among those not taken
    yet. A box that finds none is wrong, unless it lies on an object whose label is -1.

    Args:
        scene: The frame, with its true boxes and labels.
        boxes: `[n, 7]`, the best first.
        labels: `[n]`, indices into `CLASSES`.
        least_iou: The IoU in the x-y plane from which two boxes match; above 0 and at most 1.

    Returns:
        The numbers of "right" and "wrong" boxes, and of "visible" objects: those with a label.
        The results of several scenes can be added.

    Raises:
        InputError: A shape or `least_iou` is wrong, or a box is not finite.
    """
    if not 0 < least_iou <= 1:
        raise InputError(f"score: 'least_iou' is {least_iou}, expected above 0 and at most 1")
    true_boxes = scene.boxes[:, :7]
    ious = functional.boxes_overlap_bev(boxes, true_boxes, format_flag=SEVEN_COLUMNS, mode_flag=IOU)
    classes = np.asarray(labels)
    if classes.shape != (len(ious),):
        raise InputError(f"score: 'labels' has shape {list(classes.shape)}, expected [{len(ious)}]")

    is_hidden = scene.labels < 0
    is_free = ~is_hidden
    counts = Counter(visible=int(is_free.sum()))
    for overlaps, label in zip(ious, classes, strict=True):
        is_near = overlaps >= least_iou
        matches = np.flatnonzero(is_near & is_free & (scene.labels == label))
        if len(matches):
            is_free[matches[overlaps[matches].argmax()]] = False
            counts["right"] += 1
        elif not (is_near & is_hidden).any():
            counts["wrong"] += 1
    return counts
