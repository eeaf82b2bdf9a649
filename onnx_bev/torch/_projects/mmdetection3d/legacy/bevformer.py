"""BEVFormer, which remembers the map and the vehicle's pose of the frame before."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnx_bev._detector_info import OLD_BOXES
from onnx_bev.torch._adapt.checkouts import refuse
from onnx_bev.torch._adapt.patches import Function, Patch, applied
from onnx_bev.torch._detectors.cameras.calibration import Matrix
from onnx_bev.torch._detectors.cameras.memory import CamerasWithMemory, WithMemory
from onnx_bev.torch._detectors.cameras.module import Batch, CameraFile
from onnx_bev.torch._detectors.interface import Outputs
from onnx_bev.torch._projects.mmdetection3d.legacy import patches
from onnx_bev.torch._projects.mmdetection3d.legacy.network import LegacyDetector, box_tensors

_SCENE = "the only scene"
_POSITION, _HEADING, _IS_SET = slice(3), 3, 4
"""The parts of the state's `pose`."""


def _on_the_query_alone_unless(has_last: Tensor, attend: Function) -> Function:
    """On a scene's first frame, upstream's temporal attention takes each layer's query twice."""

    def attend_to_either(
        layer: Any, query: Tensor, key: Any, value: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        value = torch.where(has_last, value, torch.cat([query, query]))
        return attend(layer, query, key, value, *args, **kwargs)

    return attend_to_either


class BevFormer(LegacyDetector):
    frame, box_form = "lidar", OLD_BOXES
    calibration_keys = {  # noqa: RUF012
        "cam_intrinsic": Matrix.CAM2IMG,
        "lidar2cam": Matrix.FRAME2CAM,
        "lidar2img": Matrix.FRAME2IMG,
    }
    own_patches = patches.FOR_BEVFORMER

    def __init__(self, config: Any) -> None:
        if not config.model.get("video_test_mode"):
            raise refuse("a BEVFormer without video_test_mode=True")
        super().__init__(config)
        head: Any = self.network.pts_bbox_head
        self.camera_count = head.transformer.num_cams
        self._state = {
            "bev": np.zeros((head.bev_h * head.bev_w, 1, head.embed_dims), np.float32),
            "pose": np.zeros(_IS_SET + 1, np.float64),  # float32 would lose millimetres
        }

    @property
    def inputs(self) -> Any:
        return CamerasWithMemory(super().inputs, self._state)

    @property
    def outputs(self) -> Outputs:
        return WithMemory(super().outputs, self._state)

    def load(self, cameras: Sequence[CameraFile], folder: Path) -> Batch:
        intrinsics = [np.pad(camera.cam2img, (0, 1)) + np.diag([0, 0, 0, 1]) for camera in cameras]
        lidar2cam = [np.linalg.inv(camera.cam2frame) for camera in cameras]
        entry = {
            "img_filename": [camera.image for camera in cameras],
            "cam_intrinsic": intrinsics,
            "lidar2cam": lidar2cam,
            "lidar2img": list(np.matmul(intrinsics, lidar2cam)),
            "scene_token": _SCENE,
        }
        loaded = self.run_pipeline(entry, folder)
        ((meta,),), (images,) = loaded["img_metas"], loaded["img"]
        return {**meta, "images": images}

    def detect(self, batch: Batch, *others: Tensor) -> tuple[Tensor, ...]:
        can_bus, last_bev, last_pose = others
        pose = torch.cat([can_bus[:3], can_bus[-1:], torch.ones(1, dtype=torch.float64)])
        has_last = last_pose[_IS_SET] > 0
        if not torch.jit.is_tracing():
            last = (last_bev.clone() if has_last else None), last_pose.numpy(force=True)
            return *self._after(*last, batch, can_bus.numpy(force=True).copy()), pose
        # A trace takes one way for all frames: the first follows itself, and ignores that map.
        last_pose = torch.where(has_last, last_pose, pose)
        either = functools.partial(_on_the_query_alone_unless, has_last)
        with applied(
            [Patch("*.temporal_self_attention:TemporalSelfAttention.forward", wrap=either)]
        ):
            return *self._after(last_bev.clone(), last_pose, batch, can_bus.clone()), pose

    def _after(self, bev: Any, pose: Any, batch: Batch, can_bus: Any) -> tuple[Tensor, ...]:
        """The boxes and the new map, from a network that has just seen this map at this pose."""
        remembered: Any = self.network.prev_frame_info
        remembered.update(
            prev_bev=bev, scene_token=_SCENE, prev_pos=pose[_POSITION], prev_angle=pose[_HEADING]
        )
        meta = {**batch, "can_bus": can_bus}
        result = self.test_step(img=[meta.pop("images")], img_metas=[[meta]])
        return *box_tensors(result), remembered["prev_bev"]
