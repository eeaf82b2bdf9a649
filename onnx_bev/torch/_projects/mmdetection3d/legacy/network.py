"""What the old camera networks share: building one, and running its pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from onnx_bev._detector_info import OLD_BOXES, PLAIN_BOXES
from onnx_bev.torch._detectors.boxes_out import Boxes
from onnx_bev.torch._detectors.cameras.module import CameraDetector
from onnx_bev.torch._detectors.interface import Outputs
from onnx_bev.torch._projects.mmdetection3d import checkpoint_meta, conventions
from onnx_bev.torch._projects.mmdetection3d.configs import for_testing
from onnx_bev.torch._projects.mmdetection3d.pipeline import refuse_augmentation

_VALUES_IN_A_DUMMY_SWEEP = 840
"""It makes whole rows of any usual width."""


def _unwrapped(value: Any) -> Any:
    """A batch of one as it would reach the first GPU."""
    from mmcv.parallel import DataContainer

    if isinstance(value, DataContainer):
        return value.data[0]
    return [_unwrapped(part) for part in value] if isinstance(value, list) else value


class LegacyDetector(CameraDetector):
    box_form: str
    """That of the release which the project is written for. A checkpoint may tell otherwise."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        from mmdet3d.core.bbox import get_box_type
        from mmdet3d.datasets.pipelines import Compose
        from mmdet3d.models import build_model

        refuse_augmentation(config.data.test.pipeline)
        self._pipeline = Compose(config.data.test.pipeline)
        self._box_type, self._box_mode = get_box_type(config.data.test.get("box_type_3d", "LiDAR"))
        self.network = build_model(for_testing(config.model), test_cfg=config.get("test_cfg"))
        self.notes = []

    @property
    def outputs(self) -> Outputs:
        return Boxes(self.classes, conventions.IN_WORDS[self.box_form], self.box_form)

    def learn_from_checkpoint(self, meta: Mapping[str, Any], path: Path) -> None:
        if release := checkpoint_meta.release(meta):
            self.box_form = OLD_BOXES if release.startswith("0.") else PLAIN_BOXES
        names = checkpoint_meta.class_names(meta, path, self.config, self.network)
        self.classes = dict(enumerate(names))

    def run_pipeline(self, entry: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """The network's arguments. Test pipelines want labels and a sweep, and use neither."""
        from mmcv.parallel import collate

        np.zeros(_VALUES_IN_A_DUMMY_SWEEP, np.float32).tofile(sweep := folder / "sweep.bin")
        kinds = ("img", "bbox3d", "pts_mask", "pts_seg", "bbox", "mask", "seg")
        unused = {"pts_filename": str(sweep), "sweeps": [], "timestamp": 0, "ann_infos": ([], [])}
        loaded = self._pipeline(
            {
                **{f"{kind}_fields": [] for kind in kinds},
                **unused,
                "box_type_3d": self._box_type,
                "box_mode_3d": self._box_mode,
                **entry,
            }
        )
        return {key: _unwrapped(value) for key, value in collate([loaded]).items()}

    def test_step(self, **arguments: Any) -> Any:
        """The one frame's result."""
        (result,) = self.network(return_loss=False, rescale=True, **arguments)
        return result


def box_tensors(result: Mapping[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
    found = result["pts_bbox"]
    return found["boxes_3d"].tensor, found["scores_3d"], found["labels_3d"].long()
