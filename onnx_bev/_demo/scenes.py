"""Reading a scene.json, and fitting a scene's cameras to a network."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
from PIL import Image

from onnx_bev._errors import InputError
from onnx_bev.frames._readers.frame_json import named_files, read_frame_json, read_labelled_boxes
from onnx_bev.streets import CLASSES, Scene


def network_images(
    scene: Scene, height: int, width: int
) -> tuple[list[Image.Image], list[float], list[int]]:
    """Scale each image to `width` and keep its bottom rows, as BEVDet does.

    Returns the images, their scales, and how many scaled rows were cut from the top of each.
    """
    images, scales, tops = [], [], []
    for image in scene.images:
        scale = width / image.width
        scaled_height = max(round(image.height * scale), 1)
        top = scaled_height - height
        # Only the rows that stay are scaled: a thin image would be enormous as a whole.
        kept = (0, image.height * max(top, 0) / scaled_height, image.width, image.height)
        scaled = image.resize((width, min(scaled_height, height)), box=kept)
        images.append(scaled.crop((0, min(top, 0), width, scaled.height)))  # pads a short one
        scales.append(scale)
        tops.append(top)
    return images, scales, tops


def _json_file(path: Path) -> Path:
    return path / "scene.json" if os.path.isdir(path) else path


def files(path: Path) -> list[Path]:
    """A scene's JSON file, and those that it names."""
    return [_json_file(path), *named_files(_json_file(path))]


def read(path: Path) -> Scene:
    """A frame's JSON file with cameras and true boxes, or a folder with one called scene.json."""
    path = _json_file(path)
    frame = read_frame_json(path)
    boxes, labels = read_labelled_boxes(path)
    points = frame.points
    if not frame.cameras or points is None or points.ndim != 2 or points.shape[1] < 3:
        raise InputError(f"{path} needs a camera, and a lidar with 3 or more 'columns'")
    if not np.isin(labels, range(-1, len(CLASSES))).all():
        raise InputError(f"{path}: labels must be whole numbers from -1 to {len(CLASSES) - 1}")
    return Scene(
        [camera.image for camera in frame.cameras],
        np.array([camera.cam2img for camera in frame.cameras]),
        np.array([camera.cam2lidar for camera in frame.cameras]),
        points[:, :3].astype(np.float32),
        boxes.astype(np.float32),
        labels.astype(np.int32),
    )
