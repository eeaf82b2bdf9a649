"""What the sensors recorded at one moment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from onnx_bev._opdef import Array


@dataclass
class Camera:
    """One camera's image and calibration.

    Args:
        name: Such as "CAM_FRONT".
        image: An RGB image.
        cam2img: `[3, 3]`, its intrinsics.
        cam2lidar: `[4, 4]`, its pose in the lidar's frame.
    """

    name: str
    image: Image.Image
    cam2img: Array
    cam2lidar: Array


class Frame:
    """What the sensors recorded at one moment, as it is stored.

    Args:
        points: The lidar sweep: rows `[N, C]`, or a structured array with named fields. A `.bin`
            file does not say how wide it is, so its values come in one axis, and a detector cuts
            them into rows.
        cameras: Each camera's image and calibration.
        time: In seconds, if it is known.
        pose: `[4, 4]`, from the lidar's frame to the world's, if it is known.
        path: The file that it was read from, which messages name.
    """

    def __init__(
        self,
        points: ArrayLike,
        cameras: Sequence[Camera] = (),
        *,
        time: float | None = None,
        pose: Array | None = None,
        path: Path | None = None,
    ) -> None:
        self.points: Array = np.asarray(points)
        self.cameras = list(cameras)
        self.time = time
        self.pose = pose
        self.path = path
