"""The class of each cell of a grid around the vehicle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show


@dataclass(eq=False)
class Occupancy:
    """The class of each cell of a grid around the vehicle.

    Args:
        cells: uint8 `[X, Y, Z]`, indices into `classes`.
        classes: The name of each class.
        free: The class of an empty cell.
        extent: The grid's least x, y and z in metres, then its greatest.
        lidar2grid: `[4, 4]`, the lidar's pose in the grid's frame. None if the frames are the same.
    """

    cells: Array
    classes: Sequence[str]
    free: int
    extent: Sequence[float]
    lidar2grid: Array | None = None

    def __post_init__(self) -> None:
        cells, extent = self.cells, np.asarray(self.extent, float)
        if cells.ndim != 3 or cells.dtype.kind not in "iu" or not cells.size:
            found = f"{cells.dtype} {show(cells.shape)}"
            raise InputError(f"'cells' is {found}, expected integers [X, Y, Z]")
        labels = cells[cells != self.free]
        if labels.size and not 0 <= labels.min() <= labels.max() < len(self.classes):
            raise InputError(f"'cells' has labels beyond the {len(self.classes)} 'classes'")
        if extent.shape != (6,) or not (extent[:3] < extent[3:]).all():
            raise InputError(f"'extent' is {self.extent}, expected three least and three greatest")

    @property
    def cell_size(self) -> Array:
        """In metres, along x, y and z."""
        return np.subtract(self.extent[3:], self.extent[:3]) / self.cells.shape
