"""An occupancy grid as a detector's output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnx_bev._detector_info import Grid
from onnx_bev._opdef import Array
from onnx_bev.torch._detectors.interface import Outputs, Shapes, Tensors
from onnx_bev.torch._proof.comparison import Outcome, PerturbedRuns, network_tolerance


class _EveryCell:
    """No cell may differ. Where two classes nearly tie, `before_rounding` settles which wins."""

    tolerance = network_tolerance()

    def compare(
        self, results: Mapping[str, Array], expected: Sequence[Array], perturbed: PerturbedRuns
    ) -> Outcome:
        (found,), (wanted,) = results.values(), expected
        if found.shape != wanted.shape:
            return Outcome(problem=f"its grid is {found.shape}, expected {wanted.shape}")
        if wrong := np.count_nonzero(found != wanted):
            return Outcome(problem=f"{wrong} of its {wanted.size} cells have another class")
        return Outcome(matched=wanted.size)


class OccupancyGrid(Outputs):
    """The output `occupancy`, with each cell's class."""

    noun = "cells"

    def __init__(self, classes: Mapping[int, str], grid: Grid) -> None:
        self._classes, self._grid = classes, grid
        self.comparison = _EveryCell()

    def shapes(self, results: Tensors) -> Shapes:
        return {"occupancy": results[0].shape}

    def count(self, results: Tensors) -> int:
        return int(np.count_nonzero(results[0] != self._grid.free))

    def metadata(self, results: Tensors) -> dict[str, Any]:
        return {"classes": self._classes, "occupancy": self._grid}
