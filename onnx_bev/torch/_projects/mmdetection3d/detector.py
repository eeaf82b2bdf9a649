"""MMDetection3D's detectors."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from torch import Tensor, nn

from onnx_bev._detector_info import PointFormat
from onnx_bev._errors import InputError
from onnx_bev.torch._adapt.checkouts import needing_packages, put_on_the_path, refuse
from onnx_bev.torch._detectors.lidar import BoxTensors, LidarDetector
from onnx_bev.torch._projects.mmdetection3d import checkpoint_meta
from onnx_bev.torch._projects.mmdetection3d.pipeline import (
    Pipeline,
    data_set_of,
    refuse_augmentation,
    type_name,
)

_REFUSED_PARTS = {
    "img_backbone": "it needs cameras",
    "decode_head": "it labels points, and finds no boxes",
}
_DATA_SETS = {
    "KittiDataset": "KITTI",
    "LyftDataset": "Lyft",
    "NuScenesDataset": "nuScenes",
    "WaymoDataset": "Waymo",
}
_RANDOM_OPTIONS = {"sample_mode": "random", "uniform_sample": True}


def _import_project(config: Path) -> None:
    put_on_the_path("mmdet3d", config)
    with needing_packages("mmdet3d"):
        for name in ("models", "datasets"):
            importlib.import_module(f"mmdet3d.{name}")


def _import_custom_modules(config: Any, path: Path) -> None:
    """Upstream's scripts find these from the folder that they are started in."""
    from mmengine.utils import import_modules_from_strings

    custom = config.get("custom_imports") or {"imports": []}
    names = custom["imports"]
    for name in [names] if isinstance(names, str) else names:
        first = name.partition(".")[0]
        for folder in (*path.absolute().parents, Path.cwd()):
            if (folder / first).is_dir() or (folder / f"{first}.py").is_file():
                sys.path.append(str(folder))
                break
    import_modules_from_strings(**custom)


def _open_past_a_bom(file: str, mode: str = "r", encoding: str | None = None) -> Any:
    """Python takes a source file that starts with a byte order mark, and mmengine would not."""
    return open(file, mode, encoding="utf-8-sig" if mode == "r" else encoding)


def _read_config(path: Path) -> Any:
    from mmengine import Config, init_default_scope

    with mock.patch("mmengine.config.config.open", _open_past_a_bom, create=True):
        config = Config.fromfile(path, import_custom_modules=False)
    if missing := [key for key in ("model", "test_dataloader") if not config.get(key)]:
        raise InputError(f"{path} is not a detector's config: it has no {' and no '.join(missing)}")
    _import_custom_modules(config, path)
    init_default_scope(config.get("default_scope") or "mmdet3d")
    return config


def _refuse_unsupported(config: Any) -> None:
    for part, why in _REFUSED_PARTS.items():
        if config.model.get(part):
            raise refuse(part, why)
    if (name := type_name(config.model)) == "MinkSingleStage3DDetector":
        raise refuse(name, "it needs MinkowskiEngine")
    # CenterPoint's configs ask for flips under this older key, which upstream no longer reads.
    refuse_augmentation(config.get("data", {}).get("test", {}).get("pipeline", ()))


def _refuse_random_layers(network: nn.Module) -> None:
    for name, layer in network.named_modules():
        for option, value in _RANDOM_OPTIONS.items():
            if getattr(layer, option, None) == value:
                raise refuse(f"{option}={value!r} in {name}", "its boxes differ from run to run")


def _point_format(pipeline: Pipeline, data: Any, voxel_layer: Any) -> PointFormat:
    data_set = _DATA_SETS.get(type_name(data))
    # Upstream crops KITTI's sweeps beforehand, into the folder velodyne_reduced.
    folder = data.get("data_prefix", {}).get("pts", "velodyne")
    return PointFormat(
        pipeline.columns,
        _common_range(pipeline.range, getattr(voxel_layer, "point_cloud_range", None)),
        data_set,
        unused_columns=[name for name in pipeline.columns if name not in pipeline.used_columns],
        age_column=pipeline.age_column,
        sweeps=pipeline.sweeps,
        drops_close_points=pipeline.drops_close_points,
        crops_to_camera=data_set != "KITTI" or "reduced" in folder,
    )


class MmDetector(LidarDetector):
    box_convention = (
        "x and y are the box's middle, and z its bottom; "
        "the yaw turns dx from x towards y, in radians"
    )

    def __init__(self, path: Path) -> None:
        super().__init__()
        _import_project(path)
        from mmdet3d.registry import MODELS
        from mmdet3d.structures import get_box_type

        config = _read_config(path)
        _refuse_unsupported(config)
        self._config, data = config, data_set_of(config.test_dataloader)
        data_set = _DATA_SETS.get(type_name(data))
        self._pipeline = Pipeline(data.pipeline, data_set)
        self._box_type, self._box_mode = get_box_type(data.get("box_type_3d", "LiDAR"))
        config.model.train_cfg = None  # its assigners would ask for operators that only train
        self.network = MODELS.build(config.model)
        _refuse_random_layers(self.network.eval())  # in training, a head reads train_cfg

        voxel_layer = getattr(self.network.data_preprocessor, "voxel_layer", None)
        self._pipeline.thin_for(voxel_layer)
        self.point_format = _point_format(self._pipeline, data, voxel_layer)
        self.notes = self._pipeline.notes

    def learn_from_checkpoint(self, meta: Mapping[str, Any], path: Path) -> None:
        checkpoint_meta.refuse_old_boxes(meta, path, self._config)
        names = checkpoint_meta.class_names(meta, path, self._config, self.network)
        self.classes = dict(enumerate(names))

    def detect_by_upstream(self, points: Tensor) -> BoxTensors:
        return self._detect(self._pipeline.by_upstream, points)

    def detect_traceably(self, points: Tensor) -> BoxTensors:
        return self._detect(self._pipeline.traceable, points)

    def _detect(self, steps: Iterable[Callable[[Tensor], Tensor]], points: Tensor) -> BoxTensors:
        from mmdet3d.structures import Det3DDataSample

        for step in steps:
            points = step(points)
        sample = Det3DDataSample(
            metainfo={"box_type_3d": self._box_type, "box_mode_3d": self._box_mode}
        )
        network: Any = self.network
        (result,) = network.test_step({"inputs": {"points": [points]}, "data_samples": [sample]})
        found = result.pred_instances_3d
        return found.bboxes_3d.tensor, found.scores_3d, found.labels_3d


def _common_range(*ranges: Any) -> list[float] | None:
    """What lies in both the pipeline's range and the grid's, where the config has either."""
    ends = list(zip(*filter(None, ranges), strict=True))
    return [*map(float, map(max, ends[:3])), *map(float, map(min, ends[3:]))] or None
