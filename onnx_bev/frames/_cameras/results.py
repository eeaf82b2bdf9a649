"""A camera network's results, which are not always in the lidar's frame."""

from __future__ import annotations

import dataclasses

import numpy as np

from onnx_bev._detector_info import DetectorInfo
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._cameras.rig import camera_named
from onnx_bev.frames._detections import Detections
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._geometry import moved
from onnx_bev.frames._occupancy import Occupancy

_UPRIGHT_TO_OPTICAL = np.array([[0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0], [0, 0, 0, 1.0]])
"""From x forward, y left and z up, to x right, y down and z forward."""


def _lidar2ego(frame: Frame) -> Array | None:
    """Through a camera it is a little off, since the vehicle moves between the two's exposures."""
    through_cameras = (
        camera.cam2ego @ np.linalg.inv(camera.cam2lidar)
        for camera in frame.cameras
        if camera.cam2ego is not None
    )
    return next(through_cameras, None) if frame.lidar2ego is None else frame.lidar2ego


def in_lidar_frame(found: Detections, frame: Frame) -> Detections:
    """The boxes stay upright there, so they lose any tilt between the two frames."""
    if found.frame == "lidar":
        return found
    if found.frame != "ego":
        pose = camera_named(found.frame, frame).cam2lidar @ _UPRIGHT_TO_OPTICAL
    elif (lidar2ego := _lidar2ego(frame)) is not None:
        pose = np.linalg.inv(lidar2ego)
    else:
        raise InputError("the boxes are in the vehicle's frame, and the frame has no lidar2ego")
    boxes, turn = found.boxes.astype(np.float64), pose[:2, :2].T
    headings = np.column_stack([np.cos(boxes[:, 6]), np.sin(boxes[:, 6])]) @ turn
    boxes[:, :3] = moved(boxes[:, :3], pose)
    boxes[:, 6] = np.arctan2(headings[:, 1], headings[:, 0])
    if boxes.shape[1] >= 9:
        boxes[:, 7:9] = boxes[:, 7:9] @ turn
    return dataclasses.replace(found, boxes=boxes, frame="lidar")


def as_occupancy(cells: Array, info: DetectorInfo, frame: Frame) -> Occupancy:
    assert info.occupancy is not None
    lidar2grid = _lidar2ego(frame) if info.results_frame == "ego" else None
    classes = [info.classes[label] for label in sorted(info.classes)]
    return Occupancy(cells, classes, info.occupancy.free, info.occupancy.extent, lidar2grid)
