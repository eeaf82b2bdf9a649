"""A recording's cameras: which topics belong together, and each frame's images."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._readers.ros.messages import decode, frame_name, image_of, seconds_of, size_of
from onnx_bev.frames._readers.ros.scanning import Message

GREATEST_OFFSET = 0.1
"""In seconds, between a frame and an image of it."""
_RECENT_IMAGES = 12
"""Enough for a sweep that is recorded 0.3 s after an image of its moment, at 30 images a second."""


class Exposure(NamedTuple):
    time: float
    reference: str
    """The camera's frame of reference."""
    picture: Any
    """An Image or a CompressedImage."""


class CameraTopics:
    """The topics of one camera, with its latest calibration and images."""

    def __init__(self, name: str, image_topic: str, info_topic: str | None) -> None:
        self.name, self.image_topic, self.info_topic = name, image_topic, info_topic
        self.recent: deque[Exposure] = deque(maxlen=_RECENT_IMAGES)
        self._info: Any = None

    def add(self, message: Message) -> Exposure | None:
        """Take a message of either topic, and return it if it is an image that is not damaged."""
        try:
            content = decode(message)
        except ValueError:
            return None
        if message.topic == self.info_topic:
            self._info = content
            return None
        header = content.header
        self.recent.append(
            Exposure(seconds_of(header, message), frame_name(header.frame_id), content)
        )
        return self.recent[-1]

    def intrinsics(self, exposure: Exposure) -> Array:
        """Raises a ValueError or an OSError that says why the image cannot be used."""
        info = self._info
        if info is None:
            raise ValueError(f"no CameraInfo was recorded beside {self.image_topic}")
        distortion, raw, rectified = (_member(info, letter) for letter in "dkp")
        is_rectified = _is_rectified(self.image_topic)
        is_fisheye = info.distortion_model == "equidistant"  # even with coefficients of 0
        if not is_rectified and (distortion.any() or is_fisheye):
            raise ValueError(
                f"the images of {self.image_topic} are distorted, as {self.info_topic} says; "
                "record rectified ones, such as image_proc's image_rect_color"
            )
        uses_projection = is_rectified and rectified.any()
        matrix = rectified.reshape(3, 4)[:, :3] if uses_projection else raw.reshape(3, 3)
        if not (matrix[0, 0] > 0 and matrix[1, 1] > 0):
            raise ValueError(f"{self.info_topic} holds no calibration")
        width, height = size_of(exposure.picture)
        if info.width and (info.width, info.height) != (width, height):
            raise ValueError(
                f"the images of {self.image_topic} are {width} x {height}, but {self.info_topic} "
                f"is for {info.width} x {info.height}"
            )
        return np.array(matrix)

    def reader(self, exposure: Exposure, recording: Path) -> functools.partial[Image.Image]:
        return functools.partial(_read, exposure.picture, f"{self.image_topic} in {recording}")


def _read(picture: Any, where: str) -> Image.Image:
    try:
        return image_of(picture)
    except (ValueError, OSError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read an image of {where}: {error}") from None


def _member(info: Any, letter: str) -> Array:
    """ROS 1 names the matrices D, K and P, and ROS 2 d, k and p."""
    return getattr(info, letter if hasattr(info, letter) else letter.upper())


def _is_rectified(topic: str) -> bool:
    return "rect" in topic.removesuffix("/compressed").rpartition("/")[2]


def find_cameras(image_topics: Sequence[str], info_topics: Sequence[str]) -> list[CameraTopics]:
    """A camera for each namespace with images, under that name. It takes rectified images first.

    /front/image_raw/compressed and /front/camera_info make the camera "front".
    """
    info_by_namespace = {topic.rpartition("/")[0]: topic for topic in info_topics}
    cameras: dict[str, CameraTopics] = {}
    for topic in sorted(image_topics, key=_preference):
        namespace = topic.removesuffix("/compressed").rpartition("/")[0]
        name = namespace.strip("/") or topic.strip("/")
        cameras.setdefault(name, CameraTopics(name, topic, info_by_namespace.get(namespace)))
    return [cameras[name] for name in sorted(cameras)]


def _preference(topic: str) -> tuple[bool, bool, str]:
    """image_proc's image_rect is grey, and its image_rect_color is not."""
    return not _is_rectified(topic), "color" not in topic, topic
