"""A project's detector as one module, from points to boxes."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from onnx_bev._detector_info import OLDEST_AGE, PointFormat
from onnx_bev._errors import InputError
from onnx_bev._opdef.shapes import show
from onnx_bev.torch._adapt.absent import stay_on_the_cpu
from onnx_bev.torch._adapt.patches import Patch, applied
from onnx_bev.torch._detectors.sampling import strictly_inside
from onnx_bev.torch._export import guards
from onnx_bev.torch._export.rewrites import SqueezingForCertain

Detections = tuple[Tensor, Tensor, Tensor]
"""Boxes, scores and labels."""


@contextlib.contextmanager
def on_the_cpu() -> Iterator[None]:
    """Upstream moves its constants to a GPU, which must not happen even where there is one."""
    with (
        mock.patch.object(Tensor, "cuda", stay_on_the_cpu),
        mock.patch.object(nn.Module, "cuda", stay_on_the_cpu),
    ):
        yield


class Detector(nn.Module, abc.ABC):
    """Called eagerly, it is upstream's own code. Traced, it has a pipeline of ours, and patches."""

    project: str
    patches: Sequence[Patch]
    box_convention: str

    network: nn.Module
    classes: dict[int, str]
    """The name for each label."""
    point_format: PointFormat
    notes: list[str]
    """Where it departs from upstream, and what the user must do beforehand."""

    @property
    def columns(self) -> list[str]:
        """The names of the points' columns."""
        return list(self.point_format.columns)

    @property
    def grid_range(self) -> Sequence[float] | None:
        return self.point_format.grid_range

    def learn_from_checkpoint(self, meta: Mapping[str, Any], path: Path) -> None:
        """Take or check what a checkpoint says beside its weights, if the project saves any."""

    @abc.abstractmethod
    def _by_upstream(self, points: Tensor) -> Detections:
        """Upstream's data pipeline and network, for points of which some are in range."""

    @abc.abstractmethod
    def _traceably(self, points: Tensor) -> Detections:
        """The same, with the pipeline in PyTorch."""

    def forward(self, points: Tensor) -> Detections:
        if torch.jit.is_tracing():
            with applied(self.patches), SqueezingForCertain():
                return self._detect_with(self._traceably, points)
        if points.dim() != 2 or points.shape[1] != len(self.columns):
            raise InputError(
                f"'points' has shape {show(points.shape)}, expected [N, {len(self.columns)}]: "
                f"{', '.join(self.columns)}"
            )
        with applied(patch for patch in self.patches if patch.for_few_points):
            return self.unpatched(points)

    def unpatched(self, points: Tensor) -> Detections:
        """Upstream's own result, which a file is proved against."""
        return self._detect_with(self._by_upstream, points)

    def _detect_with(self, detect: Callable[[Tensor], Detections], points: Tensor) -> Detections:
        points = points.float()
        points = points[(points.abs() < torch.inf).all(1)]
        self._check_ages(points)
        points, is_real = self._never_empty(points)
        with on_the_cpu():
            return _only_if(is_real, detect(points))

    def _check_ages(self, points: Tensor) -> None:
        name = self.point_format.age_column
        if name is not None:
            place = self.columns.index(name)
            is_wrong = (points[:, place] < 0) | (points[:, place] > OLDEST_AGE)
            guards.require(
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


def _only_if(is_real: Tensor, detections: Detections) -> Detections:
    boxes, scores, labels = (part[: part.shape[0] * is_real] for part in detections)
    return boxes, scores, labels.long()
