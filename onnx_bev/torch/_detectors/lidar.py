"""What all detectors from points to boxes share, whichever project they come from."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from onnx_bev._detector_info import OLDEST_AGE, PointFormat
from onnx_bev._errors import InputError
from onnx_bev._opdef.shapes import show
from onnx_bev.torch._detectors.boxes_out import Boxes
from onnx_bev.torch._detectors.module import DetectorModule
from onnx_bev.torch._detectors.points_in import Points
from onnx_bev.torch._detectors.sampling import strictly_inside
from onnx_bev.torch._export.guards.recording import require

BoxTensors = tuple[Tensor, Tensor, Tensor]
"""Boxes, scores and labels."""


class LidarDetector(DetectorModule):
    """It checks and cleans the points before a project's own code gets them."""

    point_format: PointFormat
    box_convention: str
    """In words: where a box's z is, and how its yaw turns."""

    @abc.abstractmethod
    def detect_by_upstream(self, points: Tensor, *cameras: Any) -> BoxTensors:
        """Upstream's data pipeline and network, for finite points of which some are in range.

        In a fusion network, the cameras' batch follows.
        """

    @abc.abstractmethod
    def detect_traceably(self, points: Tensor, *cameras: Any) -> BoxTensors:
        """What `detect_by_upstream` does, with the data pipeline written in PyTorch."""

    @property
    def columns(self) -> list[str]:
        """The names of the points' columns."""
        return list(self.point_format.columns)

    @property
    def grid_range(self) -> Sequence[float] | None:
        return self.point_format.grid_range

    @property
    def inputs(self) -> Points:
        return Points(self.point_format)

    @property
    def outputs(self) -> Boxes:
        return Boxes(self.classes, self.box_convention)

    def forward(self, points: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        if not torch.jit.is_tracing() and points.shape[1:] != (len(self.columns),):
            raise InputError(
                f"'points' has shape {show(points.shape)}, expected [N, {len(self.columns)}]: "
                f"{', '.join(self.columns)}"
            )
        return super().forward(points)

    def run_upstream(self, *inputs: Any) -> BoxTensors:
        return self._detect_with(self.detect_by_upstream, *inputs)

    def run_traceably(self, *inputs: Any) -> BoxTensors:
        return self._detect_with(self.detect_traceably, *inputs)

    def _detect_with(
        self, detect: Callable[..., BoxTensors], points: Tensor, *cameras: Any
    ) -> BoxTensors:
        points = points.float()
        points = points[(points.abs() < torch.inf).all(1)]
        self._check_ages(points)
        points, is_real = self._never_empty(points)
        found = map(torch.as_tensor, detect(points, *cameras))  # a fork's may be arrays
        boxes, scores, labels = (part[: part.shape[0] * is_real] for part in found)
        return boxes, scores, labels.long()

    def _check_ages(self, points: Tensor) -> None:
        name = self.point_format.age_column
        if name is not None:
            place = self.columns.index(name)
            is_wrong = (points[:, place] < 0) | (points[:, place] > OLDEST_AGE)
            require(
                is_wrong.sum() == 0,
                f"column {place + 1} of 'points', {name!r}, must be each point's age, from 0 to "
                f"{OLDEST_AGE:g} seconds. A nuScenes or Lyft file has the ring there: put 0 in its "
                "place for a single sweep",
            )

    def _never_empty(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Upstream fails on a frame with no point in range, so such a one gets a made-up point.

        Returns:
            The points, and 1 if none was made up, or else 0.
        """
        made_up, in_range = torch.zeros(1, len(self.columns)), points
        if self.grid_range is not None:
            middle = torch.tensor(self.grid_range, dtype=torch.float32).reshape(2, 3).sum(0) / 2
            made_up = nn.functional.pad(middle[None], (0, len(self.columns) - 3))
            in_range = strictly_inside(points, self.grid_range)
        is_real = torch.ones_like(in_range[:1, 0], dtype=torch.int64).sum()
        return torch.cat([points, made_up[is_real:]]), is_real
