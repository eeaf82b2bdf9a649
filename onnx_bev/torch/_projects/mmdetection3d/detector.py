"""MMDetection3D's detectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from onnx_bev._detector_info import PointFormat
from onnx_bev.torch._adapt.checkouts import refuse
from onnx_bev.torch._detectors.lidar import BoxTensors, LidarDetector
from onnx_bev.torch._projects.mmdetection3d import checkpoint_meta
from onnx_bev.torch._projects.mmdetection3d.configs import for_testing, test_set, type_name
from onnx_bev.torch._projects.mmdetection3d.pipeline import Pipeline, refuse_augmentation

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


def _voxel_layer(network: nn.Module) -> Any:
    """It is in the data preprocessor, or in BEVFusion and its kin in the network itself."""
    has_limits = (layer for layer in network.modules() if hasattr(layer, "max_voxels"))
    return next((layer for layer in has_limits if hasattr(layer, "point_cloud_range")), None)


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
        # LoadPointsFromMultiSweeps subtracts the inverse pose's translation after it has rotated.
        turns_sweep_offsets=pipeline.sweeps > 1,
    )


class MmDetector(LidarDetector):
    box_convention = (
        "x and y are the box's middle, and z its bottom; "
        "the yaw turns dx from x towards y, in radians"
    )

    def __init__(self, config: Any) -> None:
        super().__init__()
        from mmdet3d.registry import MODELS
        from mmdet3d.structures import get_box_type

        _refuse_unsupported(config)
        data = test_set(config)
        data_set = _DATA_SETS.get(type_name(data))
        self._pipeline = Pipeline(data.pipeline, data_set)
        self._box_type, self._box_mode = get_box_type(data.get("box_type_3d", "LiDAR"))
        self.network = MODELS.build(for_testing(config.model))
        _refuse_random_layers(self.network.eval())  # in training, a head reads train_cfg

        voxel_layer = _voxel_layer(self.network)
        self._pipeline.thin_for(voxel_layer)
        self.point_format = _point_format(self._pipeline, data, voxel_layer)
        self.notes = self._pipeline.notes

    def learn_from_checkpoint(self, meta: Mapping[str, Any], path: Path) -> None:
        checkpoint_meta.refuse_old_boxes(meta, path, self.config)
        names = checkpoint_meta.class_names(meta, path, self.config, self.network)
        self.classes = dict(enumerate(names))

    def detect_by_upstream(self, points: Tensor) -> BoxTensors:
        return self._detect(self._pipeline.by_upstream, points)

    def detect_traceably(self, points: Tensor) -> BoxTensors:
        return self._detect(self._pipeline.traceable, points)

    def _detect(self, steps: Iterable[Callable[[Tensor], Tensor]], points: Tensor) -> BoxTensors:
        from mmdet3d.structures import Det3DDataSample
        from mmengine.structures import InstanceData

        for step in steps:
            points = step(points)
        sample = Det3DDataSample(
            metainfo={"box_type_3d": self._box_type, "box_mode_3d": self._box_mode}
        )
        sample.gt_instances_3d = InstanceData()  # some networks fetch the labels in a test too
        network: Any = self.network
        (result,) = network.test_step({"inputs": {"points": [points]}, "data_samples": [sample]})
        found = result.pred_instances_3d
        return found.bboxes_3d.tensor, found.scores_3d, found.labels_3d


def _common_range(*ranges: Any) -> list[float] | None:
    """What lies in both the pipeline's range and the grid's, where the config has either."""
    ends = list(zip(*filter(None, ranges), strict=True))
    return [*map(float, map(max, ends[:3])), *map(float, map(min, ends[3:]))] or None
