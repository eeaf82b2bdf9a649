"""KITTI's object folders, such as `training/`, and those of data sets that copy their layout."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from onnx_bev._array_files import reading
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._detections import Detections, true_boxes
from onnx_bev.frames._frame import Camera, Frame
from onnx_bev.frames._geometry import moved
from onnx_bev.frames._kitti_view import KittiView
from onnx_bev.frames._readers.files import visible_files, with_suffix
from onnx_bev.frames._readers.images import read_image
from onnx_bev.frames._readers.kitti_labels import read_objects
from onnx_bev.frames._readers.source import Entry, Source
from onnx_bev.frames._readers.splits import Split
from onnx_bev.frames._readers.sweeps import read_sweep

_SWEEP_FOLDERS = ("velodyne", "velodyne_reduced")
_IMAGE_SUFFIXES = (".png", ".jpg")


def is_kitti_folder(path: Path) -> bool:
    has_sensor = any(os.path.isdir(path / name) for name in (*_SWEEP_FOLDERS, "image_2"))
    return has_sensor and os.path.isdir(path / "calib")


class KittiFolder(Source):
    def __init__(self, path: Path, split: Split | None, sweeps: int | None) -> None:
        super().__init__(path, sweeps)
        folders = (path / name for name in _SWEEP_FOLDERS)
        self._sweep_folder = next(filter(os.path.isdir, folders), None)
        listed = self._sweep_folder or path / "image_2"
        suffixes = (".bin",) if self._sweep_folder else _IMAGE_SUFFIXES
        self.names = sorted({file.stem for file in with_suffix(visible_files(listed), suffixes)})
        if not self.names:
            raise InputError(f"{listed} holds no {' or '.join(suffixes)} file")
        if split:
            split.require_in(self.names, listed)
            self.names = split.names

    def entries(self) -> Iterator[Entry]:
        return (Entry(name, name, functools.partial(self._read, name)) for name in self.names)

    def files(self) -> Iterator[Path]:
        return self.path.glob("*/*")

    def _read(self, name: str) -> Frame:
        view = _read_view(self.path / "calib" / f"{name}.txt", self._image_file(name))
        sweep = self._sweep_folder and self._sweep_folder / f"{name}.bin"
        labels = self.path / "label_2" / f"{name}.txt"
        frame = Frame(
            read_sweep(sweep) if sweep else None,
            [_camera(view)] if view.known_size else [],
            path=sweep or view.image_file,
            scene=str(self.path / name),  # no two frames follow each other
            labelled=functools.partial(_labelled, labels, view) if labels.exists() else None,
        )
        frame.kitti_view = view
        return frame

    def _image_file(self, name: str) -> Path:
        files = [self.path / "image_2" / f"{name}{suffix}" for suffix in _IMAGE_SUFFIXES]
        return next(filter(os.path.exists, files), files[0])


def _read_view(calibration: Path, image_file: Path) -> KittiView:
    with reading(calibration):
        lines = (line.partition(":") for line in calibration.read_text("utf-8-sig").splitlines())
        values = {key.strip(): text.split() for key, _, text in lines}
        lidar2rectified = _matrix(values, "R0_rect", 3) @ _matrix(values, "Tr_velo_to_cam", 4)
        projection = _matrix(values, "P2", 4)[:3]
    size = None
    if image_file.exists():
        with reading(image_file), Image.open(image_file) as image:
            size = image.size
    return KittiView(lidar2rectified, projection, image_file, size)


def _matrix(values: dict[str, list[str]], key: str, columns: int) -> Array:
    """A matrix of three rows, filled up to `[4, 4]`."""
    if len(values.get(key, ())) != 3 * columns:
        raise ValueError(f"it has no line '{key}:' with {3 * columns} numbers")
    matrix = np.eye(4)
    matrix[:3, :columns] = np.array(values[key], float).reshape(3, columns)
    if not np.isfinite(matrix).all() or np.linalg.det(matrix) == 0:
        raise ValueError(f"its {key} cannot be inverted")
    return matrix


def _camera(view: KittiView) -> Camera:
    """The fourth column of the projection holds the camera's offset in the rectified frame."""
    cam2img, lidar2cam = view.projection[:, :3], view.lidar2rectified.copy()
    lidar2cam[:3, 3] += np.linalg.solve(cam2img, view.projection[:, 3])
    image = functools.partial(read_image, view.image_file)
    return Camera("CAM2", image, cam2img, np.linalg.inv(lidar2cam))


def _labelled(path: Path, view: KittiView) -> Detections:
    objects = read_objects(path)
    height, width, length = objects.sizes.T
    x, y, bottom = moved(objects.bottoms, np.linalg.inv(view.lidar2rectified)).T
    yaw = -objects.rotations - np.pi / 2
    boxes = np.column_stack([x, y, bottom + height / 2, length, width, height, yaw])
    has_box = objects.names != "DontCare"
    return true_boxes(boxes[has_box], objects.names[has_box].tolist())
