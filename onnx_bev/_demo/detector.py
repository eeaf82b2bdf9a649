"""The packaged detector, which models/street_detector.py trains. Running it needs no PyTorch."""

from __future__ import annotations

import dataclasses
from importlib import resources

import numpy as np
import onnx

from onnx_bev._demo.scenes import network_images
from onnx_bev._detector_info import CALIBRATION, KEY, Column, DetectorInfo, Rig
from onnx_bev._passes.fixing import fix_inputs
from onnx_bev.frames import Camera, Detections, Detector, Frame
from onnx_bev.frames._cameras.rig import camera_inputs
from onnx_bev.geometry import Grid, camera_ranks
from onnx_bev.streets import CLASSES, Scene, score

# What it was trained with. A test compares its boxes with those of the training script's inputs.
_REACH = 38.4
_GRID = Grid(x=(-_REACH, _REACH, 0.6), y=(-_REACH, _REACH, 0.6), z=(-2.4, 1.6, 4))
_IMAGE_SIZE, _FEATURE_SIZE = (128, 352), (16, 88)
_DEPTHS = np.arange(2, 50, 0.75)


def network_frame(scene: Scene) -> Frame:
    """The scene with its images at the network's size, and the intrinsics of those."""
    cameras = []
    for camera, image, scale, top in zip(
        scene.cameras, *network_images(scene, *_IMAGE_SIZE), strict=True
    ):
        resizing = np.array([[scale, 0, 0], [0, scale, -top], [0, 0, 1]])
        cameras.append(Camera(camera.name, image, resizing @ camera.cam2img, camera.cam2lidar))
    return Frame(scene.points, cameras)


def detector_for(frame: Frame) -> Detector:
    """The packaged file takes pooling's ranks. With those of this rig fixed, it takes a frame."""
    rig = Rig([camera.name for camera in frame.cameras], *_IMAGE_SIZE, "lidar")
    inputs = camera_inputs(frame, rig)
    ranks = camera_ranks(
        [camera.cam2img for camera in frame.cameras],
        [camera.cam2lidar for camera in frame.cameras],
        input_size=_IMAGE_SIZE,
        feature_size=_FEATURE_SIZE,
        depths=_DEPTHS,
        grid=_GRID,
        edge="floor",
    )
    packaged = (resources.files("onnx_bev") / "street_detector.onnx").read_bytes()
    model = fix_inputs(packaged, ranks._asdict())
    axes = _GRID.x, _GRID.y, _GRID.z
    info = DetectorInfo(
        "onnx_bev",
        dict(enumerate(CLASSES)),
        box_convention="x, y and z are the box's middle; the yaw turns dx from x towards y",
        columns=[Column(name, *axis[:2]) for name, axis in zip("xyz", axes, strict=True)],
        grid_range=[axis[end] for end in (0, 1) for axis in axes],
        rig=dataclasses.replace(rig, fixed={name: inputs[name].tolist() for name in CALIBRATION}),
    )
    onnx.helper.set_model_props(model, {KEY: info.to_json()})
    return Detector(model)


def verdict(scene: Scene, found: Detections) -> str:
    is_in_range = (abs(scene.boxes[:, :2]) < _REACH).all(axis=1)
    in_range = dataclasses.replace(scene, labels=np.where(is_in_range, scene.labels, -1))
    counts = score(in_range, found.boxes, found.labels)
    return (
        f"The detector, trained on generated streets, gave {len(found)} boxes. They match "
        f"{counts['right']} of the {counts['visible']} labelled objects in its range, by class "
        "and by overlap."
    )
