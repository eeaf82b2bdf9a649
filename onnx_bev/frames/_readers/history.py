"""The last few sweeps of a stream of frames."""

from __future__ import annotations

from collections import deque

from onnx_bev.frames._frame import Frame
from onnx_bev.frames._points.joining import KEPT_SWEEPS


class History:
    """`sweeps` is the number that the user wants joined, if they gave one."""

    def __init__(self, sweeps: int | None) -> None:
        self._kept: deque[Frame] = deque(maxlen=(sweeps or KEPT_SWEEPS) - 1)

    def add(self, frame: Frame) -> None:
        """Give a frame its earlier sweeps, and keep its own for the next."""
        if self._kept and self._kept[0].scene != frame.scene:
            self._kept.clear()
        frame.earlier = tuple(self._kept)
        if frame.pose is not None:
            # A bare copy, since the frame itself holds its images and every sweep before it.
            bare = Frame(
                frame.points, time=frame.time, pose=frame.pose, path=frame.path, scene=frame.scene
            )
            self._kept.appendleft(bare)
