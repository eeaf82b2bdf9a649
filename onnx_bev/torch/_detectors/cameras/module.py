"""A network with cameras as one PyTorch module, from raw images and calibration to its results."""

from __future__ import annotations

import abc
import copy
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev.torch._detectors.cameras import image_steps
from onnx_bev.torch._detectors.cameras.calibration import Matrix, calibrated, numpy_keeping_tensors
from onnx_bev.torch._detectors.cameras.inputs import Cameras
from onnx_bev.torch._detectors.lidar import LidarDetector
from onnx_bev.torch._detectors.module import DetectorModule

Batch = dict[str, Any]
"""What a pipeline hands a network, by name. `images` is a tensor that ends in `[3, h, w]`."""


class CameraFile(NamedTuple):
    """One camera's part of a frame, as a data set has it."""

    image: str
    cam2img: Array
    cam2frame: Array


class _Learnt(NamedTuple):
    """What the pipeline does to images of one size."""

    shape: tuple[int, ...]
    steps: image_steps.ImageSteps
    batch: Batch
    """As it is loaded with the identity for every matrix."""


class CameraDetector(DetectorModule):
    """It takes `images`, `cam2img` and `cam2frame`, and then `points` if it has a `lidar`."""

    frame: str
    """That of the results: "lidar", "ego", or "camera" for a network without `cam2frame`."""
    camera_names: Sequence[str] | None = None
    """In the network's order, if the config names them."""
    camera_count: int | None = None
    calibration_keys: Mapping[str, Matrix]
    """The entries of a batch that depend on the calibration."""
    lidar: LidarDetector | None
    """For fusion, it prepares the points. It calls the network, and is given the batch for that."""

    def __init__(self) -> None:
        super().__init__()
        self.lidar = None  # as the class's default it would hide a submodule of that name
        self._learnt: _Learnt | None = None

    @abc.abstractmethod
    def load(self, cameras: Sequence[CameraFile], folder: Path) -> Batch:
        """Upstream's own test pipeline, from the image files on. It may write in the folder."""

    def detect(self, batch: Batch, *others: Tensor) -> tuple[Tensor, ...]:
        """Upstream's network, given the batch and the inputs after the calibration."""
        assert self.lidar is not None
        run = self.lidar.run_traceably if torch.jit.is_tracing() else self.lidar.run_upstream
        return run(*others, batch)

    @property
    def inputs(self) -> Cameras:
        points = None if self.lidar is None else self.lidar.inputs
        return Cameras(self.frame, self.camera_names, self.camera_count, points)

    def run_upstream(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        images, cam2img, cam2frame, *others = self._with_poses(inputs)
        _check_shapes(images, cam2img, cam2frame)
        if self._learnt is None or self._learnt.shape != images.shape:
            self._learnt = self._learn(images.shape)  # now, since a trace could not
        return self.detect(self._through_files(images, cam2img, cam2frame), *others)

    def run_traceably(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        assert self._learnt is not None, "the module runs eagerly before it is traced"
        images, cam2img, cam2frame, *others = self._with_poses(inputs)
        _, steps, constant = self._learnt
        batch = {key: _copied(value) for key, value in constant.items()}
        batch |= calibrated(constant, self.calibration_keys, cam2img, cam2frame)
        batch["images"] = steps(images).reshape(constant["images"].shape)
        with numpy_keeping_tensors():
            return self.detect(batch, *others)

    def _with_poses(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        images, cam2img, *others = inputs
        own_frame = [torch.eye(4)[None]] if self.frame == "camera" else []
        return [images, cam2img, *own_frame, *others]

    def _through_files(self, images: Tensor, cam2img: Tensor, cam2frame: Tensor) -> Batch:
        intrinsics, poses = (np.array(item.tolist()) for item in (cam2img, cam2frame))
        with tempfile.TemporaryDirectory() as folder:
            files = [f"{folder}/{number}.bmp" for number in range(len(images))]  # lossless and fast
            for file, image in zip(files, images.numpy(force=True), strict=True):
                Image.fromarray(image).save(file)
            return self.load(list(map(CameraFile, files, intrinsics, poses)), Path(folder))

    def _learn(self, shape: Sequence[int]) -> _Learnt:
        noise = torch.from_numpy(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
        identities = (torch.eye(size).expand(shape[0], size, size) for size in (3, 4))
        with image_steps.watching() as sizing:
            batch = self._through_files(noise, *identities)
        loaded = batch["images"].reshape(-1, *batch["images"].shape[-3:])
        return _Learnt(tuple(shape), image_steps.learn(noise, sizing, loaded), batch)


def _copied(value: Any) -> Any:
    """Networks change their batch in place. A tensor is left to the trace, which copies it."""
    return value if isinstance(value, Tensor) else copy.deepcopy(value)


def _check_shapes(images: Tensor, cam2img: Tensor, cam2frame: Tensor) -> None:
    if images.dtype != torch.uint8 or images.dim() != 4 or images.shape[3] != 3:
        found = f"{images.dtype} {show(images.shape)}"
        raise InputError(f"'images' is {found}, expected uint8 [N, H, W, 3]")
    for name, matrices, size in (("cam2img", cam2img, 3), ("cam2frame", cam2frame, 4)):
        if matrices.shape != (expected := (len(images), size, size)):
            raise InputError(
                f"{name!r} has shape {show(matrices.shape)}, expected {show(expected)}"
            )
