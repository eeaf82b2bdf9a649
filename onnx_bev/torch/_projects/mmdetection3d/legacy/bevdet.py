"""BEVDet, and its kin with an occupancy grid in the place of boxes, such as FlashOCC."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from onnx_bev._detector_info import PLAIN_BOXES, Grid
from onnx_bev.frames._geometry import quaternion_of
from onnx_bev.torch._adapt.checkouts import refuse
from onnx_bev.torch._detectors.cameras.calibration import Matrix
from onnx_bev.torch._detectors.cameras.module import Batch, CameraFile
from onnx_bev.torch._detectors.grid_out import OccupancyGrid
from onnx_bev.torch._detectors.interface import Outputs
from onnx_bev.torch._projects.mmdetection3d.configs import type_name
from onnx_bev.torch._projects.mmdetection3d.legacy import patches
from onnx_bev.torch._projects.mmdetection3d.legacy.network import LegacyDetector, box_tensors

_IMG_INPUTS = ("images", "sensor2ego", "ego2global", "intrins", "post_rots", "post_trans", "bda")


def _camera_entry(camera: CameraFile) -> dict[str, Any]:
    """The vehicle stands at the world's origin, so `cam2frame` is the whole of a camera's pose."""
    return {
        "data_path": camera.image,
        "cam_intrinsic": camera.cam2img,
        "sensor2ego_rotation": quaternion_of(camera.cam2frame[:3, :3]),
        "sensor2ego_translation": camera.cam2frame[:3, 3],
        "ego2global_rotation": [1, 0, 0, 0],
        "ego2global_translation": [0, 0, 0],
    }


class BevDet(LegacyDetector):
    frame, box_form = "ego", PLAIN_BOXES
    calibration_keys = {"sensor2ego": Matrix.CAM2FRAME, "intrins": Matrix.CAM2IMG}  # noqa: RUF012
    own_patches, edge_patches = patches.FOR_BEVDET, patches.EDGES_OF_THE_LIFT

    def __init__(self, config: Any) -> None:
        loading = next(step for step in config.data.test.pipeline if "data_config" in step)
        if loading.get("sequential"):
            raise refuse(type_name(config.model), "it lifts earlier frames' images again")
        if config.model.get("pts_voxel_layer"):
            raise refuse(type_name(config.model), "of the old releases, only cameras are supported")
        super().__init__(config)
        self.camera_names = list(loading.data_config.cams)
        # That option keeps the first frame's cells for every later one. The results are the same.
        self.network.img_view_transformer.accelerate = False  # type: ignore

    def load(self, cameras: Sequence[CameraFile], folder: Path) -> Batch:
        by_name = dict(zip(self.camera_names or (), map(_camera_entry, cameras), strict=True))
        loaded = self.run_pipeline({"curr": {"cams": by_name}}, folder)
        (img_inputs,) = loaded["img_inputs"]
        return {**dict(zip(_IMG_INPUTS, img_inputs, strict=True)), "img_metas": loaded["img_metas"]}

    def detect(self, batch: Batch, *others: Tensor) -> tuple[Tensor, ...]:
        return box_tensors(self._result(batch))

    def _result(self, batch: Batch) -> Any:
        img_inputs = [batch[name] for name in _IMG_INPUTS]
        return self.test_step(img_inputs=[img_inputs], img_metas=batch["img_metas"])


class BevDetOccupancy(BevDet):
    edge_patches = patches.EDGES_OF_THE_LIFT + patches.EDGES_OF_THE_CLASSES

    def learn_from_checkpoint(self, meta: Mapping[str, Any], path: Path) -> None:
        """Checkpoints and configs list the boxes' classes. The grid's are in the network's file."""
        count = self.config["model"]["occ_head"]["num_classes"]
        names = getattr(sys.modules[type(self.network).__module__], "occ_class_names", ())
        if len(names) != count:
            names = [*(f"class {label}" for label in range(count - 1)), "free"]
        self.classes = dict(enumerate(names))

    @property
    def outputs(self) -> Outputs:
        axes = [self.config["model"]["img_view_transformer"]["grid_config"][axis] for axis in "xyz"]
        extent = [float(axis[end]) for end in (0, 1) for axis in axes]
        names = list(self.classes.values())
        free = names.index("free") if "free" in names else len(names) - 1
        return OccupancyGrid(self.classes, Grid(free, extent))

    def detect(self, batch: Batch, *others: Tensor) -> tuple[Tensor, ...]:
        cells = self._result(batch)
        if isinstance(cells, Mapping):
            raise refuse(
                type(self.network).__name__, f"it gives {', '.join(cells)} beside its grid"
            )
        return (torch.as_tensor(cells).to(torch.uint8),)
