"""The left colour camera of a KITTI frame, through which KITTI crops points and gives boxes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._geometry import moved


@dataclass(frozen=True, eq=False)
class KittiView:
    """KITTI's rectified frame has x to the right, y down and z ahead."""

    lidar2rectified: Array
    """`[4, 4]`: `R0_rect @ Tr_velo_to_cam`."""
    projection: Array
    """`[3, 4]`: `P2`."""
    image_file: Path
    known_size: tuple[int, int] | None
    """None if there is no image."""

    @property
    def image_size(self) -> tuple[int, int]:
        """The width and the height. They differ from frame to frame."""
        if self.known_size is None:
            raise InputError(
                f"there is no {self.image_file}, whose size tells where the camera's view ends"
            )
        return self.known_size

    def pixels(self, rectified: Array) -> Array:
        """Where positions `[N, 3]` of the rectified frame lie in the image.

        OpenPCDet divides by the rectified z, which is 3 mm short of this camera's depth. So does
        this, in order to give the same crop and the same 2-D boxes.
        """
        return moved(rectified, self.projection)[:, :2] / rectified[:, 2:]

    @np.errstate(all="ignore")
    def sees(self, positions: Array) -> Array:
        """Which positions `[N, 3]` of the lidar's frame are in the image."""
        rectified = moved(positions, self.lidar2rectified)
        pixels = self.pixels(rectified)
        return (rectified[:, 2] > 0) & ((pixels >= 0) & (pixels < self.image_size)).all(axis=1)
