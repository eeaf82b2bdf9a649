"""A lidar sweep as a detector's input."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_bev._detector_info import PointFormat
from onnx_bev._opdef import Array
from onnx_bev.frames._examples import read_examples
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._points.ranges import describe_columns
from onnx_bev.torch._detectors.interface import Examples, Inputs, Shapes, Tensors

_SHIFT = (0.83, -0.47, 0.03)
"""In metres, and no whole number of any usual cell, so that points meet other neighbours."""
_AGE_OF_THE_COPY = 0.05


def _shifted(points: Array, times: float) -> Array:
    moved = points.copy()
    moved[:, :3] += np.array(_SHIFT, np.float32) * times
    return moved


class Points(Inputs):
    """The one input `points`."""

    def __init__(self, point_format: PointFormat) -> None:
        self._format = point_format

    @property
    def shapes(self) -> Shapes:
        return {"points": ("N", len(self._format.columns))}

    def read(self, frames: Sequence[Frame], columns: int | None, fields: str | None) -> Examples:
        read = read_examples(frames, self._format, columns=columns, fields=fields)
        ranges = (f"{item.name} ({item.least:.3g} to {item.greatest:.3g})" for item in read.columns)
        notes = [*read.notes, f"the sweeps' columns are {', '.join(ranges)}"]
        tensors = {name: [points] for name, points in read.points.items()}
        return Examples(tensors, notes, read.warnings)

    def variations(self, examples: Sequence[Tensors]) -> dict[str, Tensors]:
        """Three frames, from different sweeps as far as there are any."""
        first, second, third = (examples[number % len(examples)][0] for number in range(3))
        return {
            "a thinner frame": [first[::7]],
            "a denser frame": [np.concatenate([second, self._as_an_earlier_sweep(second)])],
            "a shifted frame": [_shifted(third, 1)],
        }

    def _as_an_earlier_sweep(self, points: Array) -> Array:
        """It gets an age, so that lone sweeps prove the file for joined ones too."""
        earlier = _shifted(points, -0.3)
        if self._format.age_column is not None:
            earlier[:, self._format.columns.index(self._format.age_column)] = _AGE_OF_THE_COPY
        return earlier

    def emptied(self, example: Tensors) -> Tensors:
        return [example[0][:0]]

    def metadata(self, examples: Sequence[Tensors]) -> dict[str, Any]:
        columns = describe_columns(self._format, [points for (points,) in examples])
        return {**dataclasses.asdict(self._format), "columns": columns}
