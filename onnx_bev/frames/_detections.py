"""The objects found in a frame."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_bev._opdef import Array


@dataclass(eq=False)
class Detections:
    """The objects found in a frame, in one convention whichever project trained the detector.

    `len` gives their number. Their order means nothing.

    Args:
        boxes: `[M, 7 or more]`, in metres in the frame of the points: x, y and z of the box's
            middle, its sizes dx, dy and dz, its yaw, and then any velocity. The yaw turns dx from x
            towards y, in radians.
        scores: `[M]`, as the detector gives them.
        labels: `[M]`, indices into the detector's `classes`. They start at 0.
        names: The name of each box's class.
    """

    boxes: Array
    scores: Array
    labels: Array
    names: list[str]

    def __len__(self) -> int:
        return len(self.boxes)
