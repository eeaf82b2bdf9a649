"""The tiny project's networks with cameras: for boxes, for a grid, and with a memory."""

import numpy as np
import torch

from onnx_bev._detector_info import Grid
from onnx_bev.torch._adapt.patches import Patch
from onnx_bev.torch._detectors.boxes_out import Boxes
from onnx_bev.torch._detectors.cameras.calibration import Matrix
from onnx_bev.torch._detectors.cameras.memory import CamerasWithMemory, WithMemory
from onnx_bev.torch._detectors.cameras.module import CameraDetector
from onnx_bev.torch._detectors.cameras.patches import with_checked_positions
from onnx_bev.torch._detectors.grid_out import OccupancyGrid

_SPEED = 13
_STATE = {"grid": np.zeros((64, 4), np.float32)}


class TinyCameras(CameraDetector):
    frame = "ego"
    calibration_keys = {"intrinsics": Matrix.CAM2IMG, "poses": Matrix.CAM2FRAME}  # noqa: RUF012
    edge_patches = (Patch("tinydet.cameras:Network.positions", wrap=with_checked_positions),)

    def __init__(self, config):
        super().__init__()
        from tinydet.cameras import Network

        self.camera_names = config["CAMERAS"]
        self.network = Network(len(config["CLASSES"]))
        self.classes = dict(enumerate(config["CLASSES"]))
        self.notes = []

    @property
    def outputs(self):
        return Boxes(self.classes, "x, y and z are the box's middle")

    def load(self, cameras, folder):
        from tinydet.cameras import load_image

        images, intrinsics = zip(
            *(load_image(item.image, item.cam2img) for item in cameras), strict=True
        )
        arrays = {
            "images": images,
            "intrinsics": intrinsics,
            "poses": [item.cam2frame for item in cameras],
        }
        return {key: torch.from_numpy(np.float32(value)) for key, value in arrays.items()}

    def _grid(self, batch):
        return self.network.grid(batch["images"], batch["intrinsics"], batch["poses"])

    def detect(self, batch):
        return self.network.boxes(self._grid(batch))


class TinyOccupancy(TinyCameras):
    @property
    def outputs(self):
        return OccupancyGrid(self.classes, Grid(len(self.classes) - 1, [-12, -12, -1, 12, 12, 1]))

    def detect(self, batch):
        return (self.network.occupancy(self._grid(batch)),)


class TinyMemory(TinyCameras):
    @property
    def inputs(self):
        return CamerasWithMemory(super().inputs, _STATE)

    @property
    def outputs(self):
        return WithMemory(super().outputs, _STATE)

    def detect(self, batch, can_bus, last_grid):
        grid = self.network.with_memory(self._grid(batch), last_grid, can_bus[_SPEED].float())
        return *self.network.boxes(grid), grid


KINDS = {"boxes": TinyCameras, "occupancy": TinyOccupancy, "memory": TinyMemory}
