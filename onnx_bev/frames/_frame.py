"""What the sensors recorded at one moment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array


@dataclass(eq=False)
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

    time: float | None = None
    pose: Array | None = None
    path: Path | None = None

    def __init__(
        self,
        points: ArrayLike,
        cameras: Sequence[Camera] = (),
        *,
        time: float | None = None,
        pose: Array | None = None,
        path: Path | None = None,
    ) -> None:
        self.points = _as_array(points)
        self.cameras = list(cameras)
        self.time = time
        self.pose = pose
        self.path = path


def _as_array(points: ArrayLike) -> Array:
    if isinstance(points, str | os.PathLike):
        raise InputError(f"expected points, but got the path {points!r}; read it with read_frames")
    try:
        return np.asarray(points)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the points are not an array: {error}") from None
