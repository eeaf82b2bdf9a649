"""OpenPCDet's BEVFusion."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from onnx_bev.torch._adapt.checkouts import refuse
from onnx_bev.torch._detectors.boxes_out import Boxes
from onnx_bev.torch._detectors.cameras.calibration import Matrix
from onnx_bev.torch._detectors.cameras.module import Batch, CameraDetector, CameraFile
from onnx_bev.torch._detectors.cameras.patches import bevfusion_edges, lifting_lazily
from onnx_bev.torch._detectors.module import DetectorModule
from onnx_bev.torch._projects.openpcdet.detector import IMAGE_STEPS, OpenPcDetector

_LIFT = "pcdet.models.view_transforms.depth_lss:DepthLSSTransform"


def _camera_entry(camera: CameraFile) -> dict[str, Any]:
    """The network does not use the pose on the vehicle."""
    return {
        "data_path": camera.image,
        "camera_intrinsics": camera.cam2img,
        "sensor2lidar_rotation": camera.cam2frame[:3, :3],
        "sensor2lidar_translation": camera.cam2frame[:3, 3],
        "sensor2ego_rotation": [1, 0, 0, 0],
        "sensor2ego_translation": [0, 0, 0],
    }


class OpenPcFusion(CameraDetector):
    frame, camera_count = "lidar", 6  # its view transform has that number written in
    calibration_keys = {  # noqa: RUF012
        "camera_intrinsics": Matrix.CAM2IMG,
        "camera2lidar": Matrix.CAM2FRAME,
        "lidar2camera": Matrix.FRAME2CAM,
        "lidar2image": Matrix.FRAME2IMG,
    }
    own_patches, edge_patches = (lifting_lazily(_LIFT),), bevfusion_edges(_LIFT, _LIFT)
    lidar: OpenPcDetector

    def __init__(self, config: Any) -> None:
        super().__init__()
        from pcdet import datasets
        from pcdet.datasets.processor.data_processor import DataProcessor

        data = config.DATA_CONFIG
        kind = datasets.__all__[data.DATASET]
        if not hasattr(kind, "load_camera_info") or "VTRANSFORM" not in config.MODEL:
            raise refuse(config.MODEL.NAME, "of its networks with cameras, only BEVFusion is")
        config.MODEL.IMAGE_BACKBONE.pop("INIT_CFG", None)  # the weights that training starts from
        self.lidar = OpenPcDetector(config)
        self.network, self.classes = self.lidar.network, self.lidar.classes
        self.notes = self.lidar.notes

        # Its constructor would read the data set's files. These are what `load_camera_info` uses.
        self._data_set = kind.__new__(kind)
        vars(self._data_set).update(
            root_path=Path(), training=False, camera_image_config=data.CAMERA_CONFIG.IMAGE
        )
        steps = [step for step in data.DATA_PROCESSOR if step.NAME in IMAGE_STEPS]
        self._steps = DataProcessor(steps, np.array(data.POINT_CLOUD_RANGE), False, 0)

    @property
    def outputs(self) -> Boxes:
        return self.lidar.outputs

    def load(self, cameras: Sequence[CameraFile], folder: Path) -> Batch:
        info = {"cams": dict(enumerate(map(_camera_entry, cameras)))}
        loaded = self._steps.forward(self._data_set.load_camera_info({}, info))
        as_batch = functools.partial(torch.tensor, dtype=torch.float32)
        keys = (*self.calibration_keys, "img_aug_matrix")
        return {
            **{key: as_batch(np.array([loaded[key]])) for key in keys},
            "lidar_aug_matrix": torch.eye(4)[None],
            "images": torch.stack(loaded["camera_imgs"])[None],
        }


def build(config: Any) -> DetectorModule:
    has_cameras = (config.DATA_CONFIG.get("CAMERA_CONFIG") or {}).get("USE_CAMERA")
    return OpenPcFusion(config) if has_cameras else OpenPcDetector(config)
