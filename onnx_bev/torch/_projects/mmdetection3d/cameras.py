"""MMDetection3D's networks with cameras: one, several, or fused with a lidar."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnx_bev._detector_info import CAMERA_BOXES, PLAIN_BOXES
from onnx_bev.torch._adapt.checkouts import refuse
from onnx_bev.torch._detectors.boxes_out import Boxes
from onnx_bev.torch._detectors.cameras.calibration import Matrix
from onnx_bev.torch._detectors.cameras.module import Batch, CameraDetector, CameraFile
from onnx_bev.torch._projects.mmdetection3d import camera_patches, checkpoint_meta, conventions
from onnx_bev.torch._projects.mmdetection3d.configs import test_set, type_name
from onnx_bev.torch._projects.mmdetection3d.detector import MmDetector, build_network, test_step
from onnx_bev.torch._projects.mmdetection3d.pipeline import flattened, loads_points

_REFUSED_NETWORKS = {
    "DETR3D": "its head does not build on a released mmdet 3",
    "DfM": "it takes several frames",
    "ImVoteNet": "it samples its 2-D boxes at random",
    "ImVoxelNet": "it is not among the camera networks that we know",
    "MultiViewDfM": "it takes several frames",
    "NerfDet": "it takes a whole room's images",
    "SMOKEMono3D": "its pipeline warps the image",
}
_DUMMY_POINTS = 500


def _padded(cam2img: np.ndarray) -> np.ndarray:
    return np.pad(cam2img, (0, 1)) + np.diag([0, 0, 0, 1])


def _camera_entry(camera: CameraFile) -> dict[str, Any]:
    return {
        "img_path": camera.image,
        "cam2img": camera.cam2img.tolist(),
        "lidar2cam": np.linalg.inv(camera.cam2frame).tolist(),
    }


def _default_camera(camera: CameraFile) -> dict[str, Any]:
    """KITTI's data set repeats its one camera at the top of an entry."""
    cam2img, lidar2cam = _padded(camera.cam2img), np.linalg.inv(camera.cam2frame)
    matrices = {"cam2img": cam2img, "lidar2cam": lidar2cam, "lidar2img": cam2img @ lidar2cam}
    return {"img_path": camera.image, **matrices}


class MmCameraDetector(CameraDetector):
    calibration_keys = {  # noqa: RUF012
        **dict.fromkeys(["cam2img", "ori_cam2img"], Matrix.CAM2IMG),
        **dict.fromkeys(["lidar2img", "ori_lidar2img"], Matrix.FRAME2IMG),
        "cam2lidar": Matrix.CAM2FRAME,
        "lidar2cam": Matrix.FRAME2CAM,
    }
    own_patches, edge_patches = camera_patches.PATCHES, camera_patches.EDGES
    lidar: MmDetector | None

    def __init__(self, config: Any) -> None:
        super().__init__()
        from mmdet3d.structures import get_box_type
        from mmengine.dataset import Compose

        if why := _REFUSED_NETWORKS.get(type_name(config.model)):
            raise refuse(type_name(config.model), why)
        data = test_set(config)
        steps = [type_name(step) for step in flattened(data.pipeline)]
        self._pipeline = Compose(data.pipeline)
        box_type = data.get("box_type_3d", "LiDAR")
        self._box_type, self._box_mode = get_box_type(box_type)
        self.frame = "camera" if box_type.lower() == "camera" else "lidar"
        self.camera_count = None if any("MultiView" in name for name in steps) else 1
        self.lidar = MmDetector(config, has_cameras=True) if loads_points(data.pipeline) else None
        self.network = self.lidar.network if self.lidar else build_network(config)
        self.notes = self.lidar.notes if self.lidar else []

    @property
    def outputs(self) -> Boxes:
        form = CAMERA_BOXES if self.frame == "camera" else PLAIN_BOXES
        return Boxes(self.classes, conventions.IN_WORDS[form], form)

    def learn_from_checkpoint(self, meta: Mapping[str, Any], path: Path) -> None:
        checkpoint_meta.refuse_old_boxes(meta, path, self.config)
        names = checkpoint_meta.class_names(meta, path, self.config, self.network)
        self.classes = dict(enumerate(names))

    def load(self, cameras: Sequence[CameraFile], folder: Path) -> Batch:
        entry = {
            "images": {f"camera{n}": _camera_entry(camera) for n, camera in enumerate(cameras)},
            "box_type_3d": self._box_type,
            "box_mode_3d": self._box_mode,
        }
        if self.camera_count == 1 and self.frame != "camera":
            entry |= _default_camera(cameras[0])
        loaded = self._with_a_sweep(entry, folder) if self.lidar else self._pipeline(entry)
        (loaded,) = loaded if isinstance(loaded, list) else [loaded]  # from MultiScaleFlipAug3D
        return {**loaded["data_samples"].metainfo, "images": loaded["inputs"]["img"]}

    def _with_a_sweep(self, entry: Mapping[str, Any], folder: Path) -> Any:
        """The real points go through `lidar`, which skips the images' steps. So those steps must
        leave these made-up points alone."""
        assert self.lidar is not None
        points = np.random.default_rng(0).uniform(-9, 9, (_DUMMY_POINTS, len(self.lidar.columns)))
        points[:, 3:] = 0
        points.astype(np.float32).tofile(sweep := folder / "sweep.bin")
        loaded = self._pipeline(
            {**entry, "lidar_points": {"lidar_path": str(sweep)}, "timestamp": 0}
        )
        (single,) = loaded if isinstance(loaded, list) else [loaded]
        expected = self.lidar.prepared(torch.from_numpy(points).float())
        if single["inputs"]["points"].shape != expected.shape:
            raise refuse("a step that changes the points by what the cameras see")
        return loaded

    def detect(self, batch: Batch, *others: Tensor) -> tuple[Tensor, ...]:
        if self.lidar is not None:
            return super().detect(batch, *others)
        boxes, scores, labels = test_step(self.network, batch)
        return boxes, scores, labels.long()
