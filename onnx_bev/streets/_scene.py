"""A frame with its true boxes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image

from onnx_bev._opdef import Array
from onnx_bev.frames import Camera, Detections, Frame

CLASSES = (
    "car",
    "truck",
    "trailer",
    "bus",
    "construction vehicle",
    "bicycle",
    "motorcycle",
    "pedestrian",
    "traffic cone",
    "barrier",
)
"""The name of each label. They are nuScenes' ten classes, of which generated streets have five."""


@dataclass
class Scene(Frame):
    """A `Frame` with its true boxes, and its cameras' values stacked as a network takes them.

    Everything is in the lidar's frame, in metres: x to the right, y ahead, z up.

    Args:
        images: An RGB image from each camera.
        cam2img: `[cameras, 3, 3]`, each camera's intrinsics.
        cam2lidar: `[cameras, 4, 4]`, each camera's pose.
        points: `[N, 3]`, the lidar sweep.
        boxes: `[n, 7]`: each object's centre, its three sizes and its yaw.
        labels: `[n]`, indices into `CLASSES`; -1 means "ignore".
    """

    images: list[Image.Image]
    cam2img: Array
    cam2lidar: Array
    points: Array
    boxes: Array
    labels: Array

    @property
    def cameras(self) -> list[Camera]:  # type: ignore[override]
        parts = zip(self.images, self.cam2img, self.cam2lidar, strict=True)
        return [Camera(f"camera{number}", *part) for number, part in enumerate(parts)]

    @property
    def labelled(self) -> Detections:
        labels = self.labels[self.labels >= 0]
        names = [CLASSES[label] for label in labels]
        return Detections(self.boxes[self.labels >= 0], np.ones(len(labels)), labels, names)
