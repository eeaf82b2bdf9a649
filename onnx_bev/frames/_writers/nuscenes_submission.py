"""Boxes as a submission to nuScenes' detection benchmark."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev._files import staged
from onnx_bev._opdef import Array
from onnx_bev.frames._cameras.results import in_lidar_frame
from onnx_bev.frames._detections import Detections, finite_boxes
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._geometry import moved, quaternion_of, yaw_rotation

_VEHICLE = ("vehicle.parked", "vehicle.moving")
_CYCLE = ("cycle.without_rider", "cycle.with_rider")
_ATTRIBUTES = {
    **dict.fromkeys(("car", "truck", "trailer", "construction_vehicle"), _VEHICLE),
    **dict.fromkeys(("bicycle", "motorcycle"), _CYCLE),
    **dict.fromkeys(("barrier", "traffic_cone"), ("", "")),
    "bus": ("vehicle.stopped", "vehicle.moving"),
    "pedestrian": ("pedestrian.standing", "pedestrian.moving"),
}
"""For each of the benchmark's classes, standing still and moving. They are MMDetection3D's."""
_MOVING = 0.2
"""In metres a second."""
_MOST_BOXES = 500
"""The benchmark refuses a sample with more."""


@contextlib.contextmanager
def open_nuscenes(
    path: str | os.PathLike[str], *, use_lidar: bool = True, use_camera: bool = False
) -> Iterator[Callable[[Frame, Detections], None]]:
    """Write a submission to nuScenes' detection benchmark, as `--format nuscenes` does.

    Use it in a `with` statement. The file appears when that ends without an error.

    Args:
        path: The JSON file to write.
        use_lidar: Whether the detector used the lidar, which a submission must declare.
        use_camera: Whether it used cameras.

    Returns:
        A function `write(frame, found)`, for each frame of a nuScenes folder and its boxes. It
        keeps the best 500.
    """
    unused = dict.fromkeys(("use_radar", "use_map", "use_external"), False)
    meta = {"use_camera": use_camera, "use_lidar": use_lidar, **unused}
    with staged(Path(path)) as temporary, temporary.open("w", encoding="ascii") as file:
        file.write(f'{{"meta": {json.dumps(meta)}, "results": {{')
        separator = "\n"

        def write(frame: Frame, found: Detections) -> None:
            nonlocal separator
            found = in_lidar_frame(found, frame)
            entries = json.dumps(_entries(frame, found))
            file.write(f"{separator}{json.dumps(frame.nuscenes_token)}: {entries}")
            separator = ",\n"

        yield write
        file.write("\n}}\n")


def _entries(frame: Frame, found: Detections) -> list[dict[str, Any]]:
    if frame.nuscenes_token is None or frame.pose is None:
        raise InputError("a nuScenes submission needs the frames of a nuScenes folder")
    boxes = finite_boxes(found)
    return [
        {
            "sample_token": frame.nuscenes_token,
            "detection_score": float(found.scores[row]),
            **_in_the_world(boxes[row], benchmark_class(found.names[row]), frame.pose),
        }
        for row in np.argsort(-found.scores, kind="stable")[:_MOST_BOXES]
    ]


def benchmark_class(name: str) -> str:
    """The benchmark's spelling of a class's name."""
    spelling = name.lower().replace(" ", "_")
    if spelling not in _ATTRIBUTES:
        raise InputError(f"nuScenes has no class {name!r}; it has {', '.join(sorted(_ATTRIBUTES))}")
    return spelling


def _in_the_world(box: Array, name: str, pose: Array) -> dict[str, Any]:
    length, width, height, yaw = box[3:7].tolist()
    velocity = (pose[:2, :2] @ box[7:9]) if len(box) >= 9 else np.zeros(2)
    still, moving = _ATTRIBUTES[name]
    return {
        "translation": moved(box[:3], pose).tolist(),
        "size": [width, length, height],
        "rotation": quaternion_of(pose[:3, :3] @ yaw_rotation(yaw)).tolist(),
        "velocity": velocity.tolist(),
        "detection_name": name,
        "attribute_name": moving if np.linalg.norm(velocity) > _MOVING else still,
    }
