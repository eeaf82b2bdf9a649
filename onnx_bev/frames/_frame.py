"""What the sensors recorded at one moment."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._detections import Detections
from onnx_bev.frames._kitti_view import KittiView


class Camera:
    """One camera's image and calibration.

    Args:
        name: Such as "CAM_FRONT".
        image: An RGB image without distortion, or a function that gives it when it is first used.
        cam2img: `[3, 3]`, its intrinsics.
        cam2lidar: `[4, 4]`, its pose in the lidar's frame.
        cam2ego: `[4, 4]`, its pose on the vehicle, if that is known.
    """

    def __init__(
        self,
        name: str,
        image: Image.Image | Callable[[], Image.Image],
        cam2img: Array,
        cam2lidar: Array,
        cam2ego: Array | None = None,
    ) -> None:
        self.name = name
        self._image = image
        self.cam2img = cam2img
        self.cam2lidar = cam2lidar
        self.cam2ego = cam2ego

    @property
    def image(self) -> Image.Image:
        """The image. One that cannot be read raises an `InputError` here."""
        if callable(self._image):
            self._image = self._image()
        return self._image


class Frame:
    """What the sensors recorded at one moment, as it is stored.

    Args:
        points: The lidar sweep: rows `[N, C]`, or a structured array with named fields. A `.bin`
            file does not say how wide it is, so its values come in one axis, and a detector cuts
            them into rows. None if there is no lidar.
        cameras: Each camera's image and calibration.
        time: In seconds, if it is known.
        pose: `[4, 4]`, from the lidar's frame to the world's, if it is known.
        path: The file that it was read from, which messages name.
        name: What its results are called. By default, the stem of `path`.
        scene: The same for frames that follow each other without a break, if that is known.
        lidar2ego: `[4, 4]`, the lidar's pose on the vehicle, if it is known.
        can_bus: The vehicle's motion as nuScenes' 18 numbers, which BEVFormer needs.
        earlier: The sweeps before this one, newest first, each with its time and its pose. A
            detector joins as many as its config says. None for a frame that stands alone.
        labelled: The true boxes, or a function that gives them when they are first used.
    """

    time: float | None = None
    pose: Array | None = None
    path: Path | None = None
    name: str | None = None
    scene: str | None = None
    lidar2ego: Array | None = None
    can_bus: Array | None = None
    earlier: Sequence[Frame] | None = None
    _labelled: Detections | Callable[[], Detections | None] | None = None

    # Only the readers set the rest.
    sweeps_to_join: int | None = None
    """The number that `read_frames` was given, which overrules the detector's."""
    unusable_cameras: Mapping[str, str] = MappingProxyType({})
    """For each recorded camera that is not among `cameras`, the reason."""
    kitti_view: KittiView | None = None
    nuscenes_token: str | None = None

    def __init__(
        self,
        points: ArrayLike | None,
        cameras: Sequence[Camera] = (),
        *,
        time: float | None = None,
        pose: Array | None = None,
        path: Path | None = None,
        name: str | None = None,
        scene: str | None = None,
        lidar2ego: Array | None = None,
        can_bus: Array | None = None,
        earlier: Sequence[Frame] | None = None,
        labelled: Detections | Callable[[], Detections | None] | None = None,
    ) -> None:
        self.points = None if points is None else _as_array(points)
        self.cameras = list(cameras)
        self.time = time
        self.pose = pose
        self.path = path
        self.name = Path(path).stem if path and name is None else name
        self.scene = scene
        self.lidar2ego = lidar2ego
        self.can_bus = can_bus
        self.earlier = earlier
        self._labelled = labelled

    @property
    def labelled(self) -> Detections | None:
        """The true boxes in the lidar's frame, each with the score 1. None if the data has none."""
        if callable(self._labelled):
            self._labelled = self._labelled()
        return self._labelled


def _as_array(points: ArrayLike) -> Array:
    if isinstance(points, str | os.PathLike):
        raise InputError(f"expected points, but got the path {points!r}; read it with read_frames")
    if isinstance(points, Iterator):
        raise InputError("expected one frame, but got an iterator; pass each frame in a loop")
    try:
        return np.asarray(points)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the points are not an array: {error}") from None
