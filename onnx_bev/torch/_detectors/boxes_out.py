"""Boxes with their scores and labels, as a detector's outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx_bev._detector_info import CAMERA_BOXES, PLAIN_BOXES
from onnx_bev._errors import Error
from onnx_bev._opdef.shapes import show
from onnx_bev.torch._detectors.interface import Outputs, Shapes, Tensors
from onnx_bev.torch._proof.comparison import Comparison, network_tolerance
from onnx_bev.torch._proof.rows import RowsInAnyOrder

_COLUMNS = ["x", "y", "z", "dx", "dy", "dz", "yaw", "vx", "vy"]
_LEAST_ALLOWANCE = 1e-3
"""A millimetre. Showing that rounding explains a smaller error would take longer than the rest."""


class Boxes(Outputs):
    """The outputs `boxes`, `scores` and `labels`, which share their rows."""

    noun = "boxes"

    def __init__(
        self, classes: Mapping[int, str], convention: str, form: str = PLAIN_BOXES
    ) -> None:
        self._classes, self._convention, self._form = classes, convention, form
        self.comparison: Comparison = RowsInAnyOrder(network_tolerance(), _LEAST_ALLOWANCE)

    def shapes(self, results: Tensors) -> Shapes:
        return {"boxes": ("M", results[0].shape[1]), "scores": ("M",), "labels": ("M",)}

    def count(self, results: Tensors) -> int:
        boxes, scores, labels = results[:3]
        if boxes.ndim != 2 or not scores.shape == labels.shape == boxes.shape[:1]:
            shapes = ", ".join(show(part.shape) for part in results[:3])
            raise Error(
                f"upstream's boxes, scores and labels have the shapes {shapes}, expected "
                "[M, 7 or more], [M] and [M]. Its post-processing must give them so"
            )
        return len(boxes)

    def metadata(self, results: Tensors) -> dict[str, Any]:
        width = results[0].shape[1]
        extras = [f"extra{number}" for number in range(len(_COLUMNS), width)]
        columns = [*_COLUMNS[:-1], "vz"] if self._form == CAMERA_BOXES else _COLUMNS
        return {
            "classes": self._classes,
            "box_columns": [*columns, *extras][:width],
            "box_form": self._form,
            "box_convention": self._convention,
        }
