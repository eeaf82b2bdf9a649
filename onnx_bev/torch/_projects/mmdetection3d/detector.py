"""MMDetection3D's lidar detectors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from onnx_bev._detector_info import PLAIN_BOXES, PointFormat
from onnx_bev.torch._adapt.checkouts import refuse
from onnx_bev.torch._detectors import pillars
from onnx_bev.torch._detectors.lidar import BoxTensors, LidarDetector
from onnx_bev.torch._projects.mmdetection3d import checkpoint_meta, conventions
from onnx_bev.torch._projects.mmdetection3d.configs import for_testing, test_set, type_name
from onnx_bev.torch._projects.mmdetection3d.pipeline import Pipeline, refuse_augmentation

_DATA_SETS = {
    "KittiDataset": "KITTI",
    "LyftDataset": "Lyft",
    "NuScenesDataset": "nuScenes",
    "WaymoDataset": "Waymo",
}
_RANDOM_OPTIONS = {"sample_mode": "random", "uniform_sample": True}


def _refuse_unsupported(config: Any) -> None:
    if config.model.get("decode_head"):
        raise refuse("decode_head", "it labels points, and finds no boxes")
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


def _trim_the_padding(network: Any, columns: int) -> None:
    encoder = getattr(network, "voxel_encoder", None) or getattr(network, "pts_voxel_encoder", None)
    has_layers = hasattr(encoder, "pfn_layers") or hasattr(encoder, "vfe_layers")
    if encoder is None or not has_layers or getattr(encoder, "fusion_layer", None):
        return
    encode = functools.partial(type(encoder).forward, encoder)
    if pillars.ignores_the_amount_of_padding(encode, columns):
        pillars.when_traced(encoder, lambda *given: pillars.encode_by_count(encode, *given[:3]))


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


def build_network(config: Any) -> nn.Module:
    from mmdet3d.registry import MODELS

    _refuse_unsupported(config)
    network = MODELS.build(for_testing(config.model))
    _refuse_random_layers(network.eval())  # in training, a head reads train_cfg
    return network


def test_step(network: Any, batch: Mapping[str, Any]) -> BoxTensors:
    """`batch` has the frame's `points` or `images` or both. The rest of it is its metainfo."""
    from mmdet3d.structures import Det3DDataSample
    from mmengine.structures import InstanceData

    tensors = {"points": "points", "images": "img"}
    inputs = {theirs: [batch[ours]] for ours, theirs in tensors.items() if ours in batch}
    sample = Det3DDataSample()
    for key in batch.keys() - tensors.keys():
        sample.set_field(batch[key], key, field_type="metainfo")
    sample.gt_instances_3d = InstanceData()  # some networks fetch the labels in a test too
    (result,) = network.test_step({"inputs": inputs, "data_samples": [sample]})
    found = result.pred_instances_3d
    return found.bboxes_3d.tensor, found.scores_3d, found.labels_3d


class MmDetector(LidarDetector):
    box_convention = conventions.IN_WORDS[PLAIN_BOXES]

    def __init__(self, config: Any, has_cameras: bool = False) -> None:
        super().__init__()
        from mmdet3d.structures import get_box_type

        _refuse_unsupported(config)
        data = test_set(config)
        self._pipeline = Pipeline(data.pipeline, _DATA_SETS.get(type_name(data)), has_cameras)
        box_type, box_mode = get_box_type(data.get("box_type_3d", "LiDAR"))
        self._metainfo = {"box_type_3d": box_type, "box_mode_3d": box_mode}
        self.network = build_network(config)
        _trim_the_padding(self.network, len(self._pipeline.used_columns))

        voxel_layer = _voxel_layer(self.network)
        self._pipeline.thin_for(voxel_layer)
        self.point_format = _point_format(self._pipeline, data, voxel_layer)
        self.notes = self._pipeline.notes

    def learn_from_checkpoint(self, meta: Mapping[str, Any], path: Path) -> None:
        checkpoint_meta.refuse_old_boxes(meta, path, self.config)
        names = checkpoint_meta.class_names(meta, path, self.config, self.network)
        self.classes = dict(enumerate(names))

    def prepared(self, points: Tensor) -> Tensor:
        """The points after upstream's own steps."""
        return _through(self._pipeline.by_upstream, points)

    def detect_by_upstream(self, points: Tensor, *cameras: Any) -> BoxTensors:
        return self._detect(self.prepared(points), *cameras)

    def detect_traceably(self, points: Tensor, *cameras: Any) -> BoxTensors:
        return self._detect(_through(self._pipeline.traceable, points), *cameras)

    def _detect(self, points: Tensor, cameras: Mapping[str, Any] | None = None) -> BoxTensors:
        return test_step(self.network, {**self._metainfo, **(cameras or {}), "points": points})


def _through(steps: Iterable[Callable[[Tensor], Tensor]], points: Tensor) -> Tensor:
    for step in steps:
        points = step(points)
    return points


def _common_range(*ranges: Any) -> list[float] | None:
    """What lies in both the pipeline's range and the grid's, where the config has either."""
    ends = list(zip(*filter(None, ranges), strict=True))
    return [*map(float, map(max, ends[:3])), *map(float, map(min, ends[3:]))] or None
