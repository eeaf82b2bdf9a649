"""The packaged detector, which models/street_detector.py trains. Running it needs no PyTorch."""

from __future__ import annotations

import dataclasses
from importlib import resources

import numpy as np
import onnx

from onnx_bev._demo.scenes import network_cameras
from onnx_bev._opdef import Array
from onnx_bev.geometry import Grid
from onnx_bev.streets import Scene, score

# What it was trained with. A test compares the feed with that of the training script.
_REACH = 38.4
_GRID = Grid(x=(-_REACH, _REACH, 0.6), y=(-_REACH, _REACH, 0.6), z=(-2.4, 1.6, 4))
_IMAGE_SIZE, _FEATURE_SIZE = (128, 352), (16, 88)
_DEPTHS = np.arange(2, 50, 0.75)


def model() -> onnx.ModelProto:
    return onnx.load_from_string(
        (resources.files("onnx_bev") / "street_detector.onnx").read_bytes()
    )


def feed(scene: Scene) -> dict[str, Array]:
    images, _, ranks = network_cameras(scene, _IMAGE_SIZE, _FEATURE_SIZE, _DEPTHS, _GRID)
    return {"images": np.array(images), "points": scene.points, **ranks._asdict()}


def verdict(scene: Scene, boxes: Array, labels: Array) -> str:
    is_in_range = (abs(scene.boxes[:, :2]) < _REACH).all(axis=1)
    in_range = dataclasses.replace(scene, labels=np.where(is_in_range, scene.labels, -1))
    counts = score(in_range, boxes, labels)
    return (
        f"The detector, trained on generated streets, gave {len(boxes)} boxes. They match "
        f"{counts['right']} of the {counts['visible']} labelled objects in its range, by class "
        "and by overlap."
    )
