"""nuScenes' folders. Each sample is a frame."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnx_bev._array_files import reading
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._detections import Detections, true_boxes
from onnx_bev.frames._frame import Camera, Frame
from onnx_bev.frames._readers.images import read_image
from onnx_bev.frames._readers.nuscenes_tables import LIDAR, Capture, Sample, Tables
from onnx_bev.frames._readers.source import Entry, Source
from onnx_bev.frames._readers.splits import Split

_POINT = np.dtype([(name, "<f4") for name in ("x", "y", "z", "intensity", "ring")])
_CAMERA_ORDER = ("FRONT", "FRONT_RIGHT", "FRONT_LEFT", "BACK", "BACK_LEFT", "BACK_RIGHT")
"""That of both projects' info files."""


def table_folders(path: Path) -> list[Path]:
    """The path itself if it holds nuScenes' tables, or else those of its `v1.0-*` that do."""
    if os.path.isfile(path / "sample_data.json"):
        return [path]
    return sorted(table.parent for table in path.glob("v1.0*/sample_data.json"))


class NuScenesFolder(Source):
    def __init__(self, path: Path, split: Split | None, sweeps: int | None) -> None:
        super().__init__(path, sweeps)
        self._folder, *others = folders = table_folders(path)
        if others:
            listed = " or ".join(map(str, folders))
            raise InputError(f"{path} holds several versions of nuScenes; give {listed}")
        self._root = Path(os.path.normpath(self._folder / ".."))
        self._tables = Tables(self._folder, split)
        self._samples = self._tables.samples
        self.names = [f"{sample.microseconds:016}_{sample.token}" for sample in self._samples]
        if not self.names:
            raise InputError(f"{self._folder} has no samples")

    def entries(self) -> Iterator[Entry]:
        for name, sample in zip(self.names, self._samples, strict=True):
            yield Entry(name, name, functools.partial(self._read, name, sample))

    def files(self) -> Iterator[Path]:
        yield from self._folder.iterdir()
        yield from (self._root / capture.file for capture in self._tables.captures.values())

    def _read(self, name: str, sample: Sample) -> Frame:
        captures = {item.sensor.channel: item for item in self._tables.key_frames[sample.token]}
        if LIDAR not in captures:
            raise InputError(f"{self._folder} has no {LIDAR} for the sample {sample.token}")
        lidar = captures.pop(LIDAR)
        sweep, world2lidar = self.sweep(lidar), np.linalg.inv(self._pose(lidar))
        usual = [captures.pop(f"CAM_{side}", None) for side in _CAMERA_ORDER]
        images = [*filter(None, usual), *captures.values()]
        frame = Frame(
            sweep.points,
            [self._camera(image, world2lidar) for image in images],
            time=sweep.time,
            pose=sweep.pose,
            path=sweep.path,
            name=name,
            scene=sample.scene,
            lidar2ego=lidar.sensor.on_vehicle.matrix,
            earlier=_EarlierSweeps(self, list(self._before(lidar))),
            labelled=functools.partial(self._labelled, sample, world2lidar),
        )
        frame.nuscenes_token = sample.token
        return frame

    def sweep(self, capture: Capture) -> Frame:
        path = self._root / capture.file
        with reading(path):
            data = np.fromfile(path, np.uint8)
            if len(data) % _POINT.itemsize:
                raise ValueError(f"its {len(data)} bytes do not divide into rows of five float32")
        time = capture.microseconds / 1e6
        return Frame(data.view(_POINT), time=time, pose=self._pose(capture), path=path)

    def _before(self, capture: Capture) -> Iterator[Capture]:
        captures = self._tables.captures
        while (before := captures.get(capture.previous)) and (
            before.microseconds < capture.microseconds
        ):
            yield (capture := before)

    def _pose(self, capture: Capture) -> Array:
        """The sensor's pose in the world, at the time of this capture."""
        if capture.ego_pose not in self._tables.ego_poses:
            raise InputError(f"{self._folder} has no ego pose for {capture.file}")
        with reading(self._folder):
            ego2world = self._tables.ego_poses[capture.ego_pose].matrix
            return ego2world @ capture.sensor.on_vehicle.matrix

    def _camera(self, capture: Capture, world2lidar: Array) -> Camera:
        """The vehicle moves between the exposure and the sweep, and `cam2lidar` allows for that."""
        return Camera(
            capture.sensor.channel,
            functools.partial(read_image, self._root / capture.file),
            np.array(capture.sensor.intrinsics, float),
            cam2lidar=world2lidar @ self._pose(capture),
            cam2ego=capture.sensor.on_vehicle.matrix,
        )

    def _labelled(self, sample: Sample, world2lidar: Array) -> Detections | None:
        if not self._tables.annotations:  # as in the test set
            return None
        annotations, boxes = self._tables.annotations.get(sample.token, []), []
        for item in annotations:
            pose, (width, length, height) = world2lidar @ item.in_world.matrix, item.size
            boxes.append([*pose[:3, 3], length, width, height, np.arctan2(pose[1, 0], pose[0, 0])])
        return true_boxes(np.reshape(boxes, (-1, 7)), [item.category for item in annotations])


class _EarlierSweeps(Sequence[Frame]):
    """It reads a sweep only when it is used, since many downloads have the key frames alone."""

    def __init__(self, folder: NuScenesFolder, captures: Sequence[Capture]) -> None:
        self._folder, self._captures = folder, captures

    def __len__(self) -> int:
        return len(self._captures)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _EarlierSweeps(self._folder, self._captures[index])
        return self._folder.sweep(self._captures[index])
