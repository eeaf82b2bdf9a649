"""The objects found in a frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array


@dataclass(eq=False)
class Detections:
    """The objects found in a frame, in one convention whichever project trained the detector.

    `len` gives their number. Their order means nothing.

    Args:
        boxes: `[M, 7 or more]`, in metres: x, y and z of the box's
            middle, its sizes dx, dy and dz, its yaw, and then any velocity. The yaw turns dx from x
            towards y, in radians.
        scores: `[M]`, as the detector gives them.
        labels: `[M]`, indices into the detector's `classes`. They start at 0.
        names: The name of each box's class.
        frame: What the boxes are measured from: "lidar", "ego" for the vehicle, or a camera's name.
            From a camera, x points forward, y left and z up.
    """

    boxes: Array
    scores: Array
    labels: Array
    names: list[str]
    frame: str = "lidar"

    def __len__(self) -> int:
        return len(self.boxes)


def finite_boxes(found: Detections) -> Array:
    """The boxes in float64, for a benchmark's file, which has no place for NaN."""
    if not (np.isfinite(found.boxes).all() and np.isfinite(found.scores).all()):
        raise InputError("a benchmark needs finite boxes, each with a finite score")
    return found.boxes.astype(np.float64)


def true_boxes(boxes: Array, names: Sequence[str]) -> Detections:
    """A data set's labelled boxes. Their labels index the names that occur, in sorted order."""
    _, labels = np.unique(np.array(names, str), return_inverse=True)
    return Detections(boxes, np.ones(len(boxes)), labels, list(names))
