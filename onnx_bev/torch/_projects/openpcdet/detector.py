"""OpenPCDet's detectors."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from onnx_bev.torch._adapt.checkouts import refuse
from onnx_bev.torch._detectors import pillars, sampling
from onnx_bev.torch._detectors.lidar import BoxTensors, LidarDetector
from onnx_bev.torch._functions.points import voxelization
from onnx_bev.torch._projects.openpcdet import configs, data_sets

_FAR = 40.0
"""`sample_points` keeps all the points from this distance on."""
_RANDOM_STEPS = ("sample_points", "shuffle_points")
_OTHER_STEPS = (
    "mask_points_and_boxes_outside_range",
    "transform_points_to_voxels",
    "transform_points_to_voxels_placeholder",
)
IMAGE_STEPS = ("image_calibrate", "image_normalize")
_CAMERAS, _FRAMES = "of its networks with cameras, only BEVFusion is", "it needs several frames"
_REFUSED_OPTIONS = {
    "USE_IMG": _CAMERAS,
    "DOUBLE_FLIP": "it flips the frame at test time",
    "ONEHOT_TIMESTAMP": "a point's age must be one column",
    "filter_sweeps": "join only the sweeps that you want",
}
_REFUSED_MODULES = {"ImageVFE": _CAMERAS, "MPPNet": _FRAMES, "MPPNetE2E": _FRAMES}


def _refuse_what_we_lack(config: Any) -> None:
    for section in configs.sections([config.MODEL, config.DATA_CONFIG]):
        if why := _REFUSED_MODULES.get(section.get("NAME", "")):
            raise refuse(section["NAME"], why)
        for option, why in _REFUSED_OPTIONS.items():
            if section.get(option):
                raise refuse(option, why)
    for step in config.DATA_CONFIG.DATA_PROCESSOR:
        if step.NAME not in (*_RANDOM_STEPS, *_OTHER_STEPS, *IMAGE_STEPS):
            raise refuse(f"the step {step.NAME!r}")
    encoding = config.DATA_CONFIG.POINT_FEATURE_ENCODING.encoding_type
    if encoding != "absolute_coordinates_encoding":
        raise refuse(f"the encoding {encoding!r}")


def _notes(data: Any, loader_runs: bool) -> Iterator[str]:
    if data.get("FOV_POINTS_ONLY"):
        yield (
            "FOV_POINTS_ONLY is set, so the detector was trained on points in the camera's view. "
            "`run` crops those of a KITTI folder to that; crop any others yourself"
        )
    if not loader_runs:
        yield (
            f"{data.get('DATASET')} cannot read a sweep without its data set. If it changes the "
            "points as it reads them, such as by scaling intensity, do that beforehand"
        )
    for step in data.DATA_PROCESSOR:
        if step.NAME == "sample_points" and step.NUM_POINTS["test"] != -1:
            yield sampling.note(step.NUM_POINTS["test"])


def _sampled(points: Tensor, step: Any) -> Tensor:
    count = step.NUM_POINTS["test"]
    return points if count == -1 else sampling.sample_evenly(points, count, _FAR)


def _shuffles(step: Any) -> bool:
    if step.NAME == "sample_points":
        return step.NUM_POINTS["test"] != -1
    return step.NAME == "shuffle_points" and step.SHUFFLE_ENABLED["test"]


def _without_chance(data: Any, number: int, points: Tensor) -> Tensor:
    """Step `number` of DATA_PROCESSOR, which is `sample_points` or `shuffle_points`."""
    step, *later = data.DATA_PROCESSOR[number:]
    if step.NAME == "sample_points":
        points = _sampled(points, step)
    voxels = next((item for item in later if item.NAME == "transform_points_to_voxels"), None)
    if voxels is None or not _shuffles(step):
        return points
    most = voxels.MAX_NUMBER_OF_VOXELS["test"]
    return sampling.thinned_if_too_dense(points, voxels.VOXEL_SIZE, data.POINT_CLOUD_RANGE, most)


def _frame_without_chance(data: Any, number: int, data_dict: dict[str, Any]) -> dict[str, Any]:
    points = _without_chance(data, number, torch.from_numpy(data_dict["points"]))
    return {**data_dict, "points": points.numpy()}


def _data_set(config: Any) -> Any:
    """Upstream's pipeline for points, with no files behind it and nothing left to chance."""
    from pcdet.datasets import DatasetTemplate

    data = config.DATA_CONFIG
    data_set = DatasetTemplate(data, config.CLASS_NAMES, training=False, root_path=Path())
    queue = data_set.data_processor.data_processor_queue
    for number, step in enumerate(data.DATA_PROCESSOR):
        if step.NAME in _RANDOM_STEPS:
            queue[number] = functools.partial(_frame_without_chance, data, number)
        elif step.NAME in IMAGE_STEPS:
            queue[number] = lambda data_dict: data_dict
    return data_set


def _with_a_bool_mask(attention: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """DSVT's pooling passes a mask of integers, which PyTorch no longer takes."""
    return tuple(item.bool() if _is_int32(item) else item for item in inputs)


def _is_int32(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype == torch.int32


def _in_batch_zero(rows: Tensor) -> Tensor:
    """Upstream hands its network every array as floats, with the frame's number in front."""
    return functional.pad(rows.float(), (1, 0))


def _encode(vfe: nn.Module, voxels: Tensor, counts: Tensor, cells: Tensor) -> Tensor:
    given = {"voxels": voxels, "voxel_num_points": counts, "voxel_coords": cells}
    batch = type(vfe).forward(vfe, dict(given))
    assert batch.keys() == {*given, "pillar_features"}, "anything more would be lost"
    return batch["pillar_features"]


def _encoding_by_count(vfe: nn.Module, batch: dict[str, Any]) -> dict[str, Any]:
    given = batch["voxels"], batch["voxel_num_points"], batch["voxel_coords"]
    batch["pillar_features"] = pillars.encode_by_count(functools.partial(_encode, vfe), *given)
    return batch


def _trim_the_padding(network: Any, columns: int) -> None:
    vfe = getattr(network, "vfe", None)
    if vfe is None or not hasattr(vfe, "pfn_layers"):
        return
    if pillars.ignores_the_amount_of_padding(functools.partial(_encode, vfe.eval()), columns):
        pillars.when_traced(vfe, functools.partial(_encoding_by_count, vfe))


class OpenPcDetector(LidarDetector):
    box_convention = (
        "x, y and z are the box's middle; the yaw turns dx from x towards y, in radians"
    )

    def __init__(self, config: Any) -> None:
        super().__init__()
        _refuse_what_we_lack(config)
        from pcdet.models import build_network

        self._data, self._data_set = config.DATA_CONFIG, _data_set(config)
        self.network = build_network(config.MODEL, len(config.CLASS_NAMES), self._data_set)
        for layer in self.network.modules():
            if isinstance(layer, nn.MultiheadAttention):
                layer.register_forward_pre_hook(_with_a_bool_mask)
        _trim_the_padding(self.network, len(self._data.POINT_FEATURE_ENCODING.used_feature_list))
        self.classes = dict(enumerate(map(str, config.CLASS_NAMES), 1))
        self.point_format = data_sets.point_format(self._data)
        self._loader = data_sets.upstream_loader(config)
        self.notes = list(_notes(self._data, loader_runs=self._loader is not None))

    def detect_by_upstream(self, points: Tensor, *cameras: Any) -> BoxTensors:
        from pcdet.models import load_data_to_gpu

        load = self._loader or functools.partial(data_sets.load, self._data)
        points = load(points)
        frame = self._data_set.prepare_data({"points": points.numpy(force=True), "frame_id": 0})
        batch = self._data_set.collate_batch([frame])
        load_data_to_gpu(batch)
        return self._detect(batch, *cameras)

    def detect_traceably(self, points: Tensor, *cameras: Any) -> BoxTensors:
        used = self._data.POINT_FEATURE_ENCODING.used_feature_list
        extras = [self.columns.index(name) for name in used if name not in ("x", "y", "z")]
        points = data_sets.load(self._data, points)[:, [0, 1, 2, *extras]]
        batch: dict[str, Any] = {"batch_size": 1}
        for number, step in enumerate(self._data.DATA_PROCESSOR):
            if step.NAME == "mask_points_and_boxes_outside_range":
                points = self._in_range(points)
            elif step.NAME in _RANDOM_STEPS:
                points = _without_chance(self._data, number, points)
            elif step.NAME == "transform_points_to_voxels":
                batch |= self._voxels(points, step)
        return self._detect({**batch, "points": _in_batch_zero(points)}, *cameras)

    def _in_range(self, points: Tensor) -> Tensor:
        bounds = torch.tensor(self._data.POINT_CLOUD_RANGE, dtype=torch.float32)
        least, greatest = bounds.reshape(2, 3)[:, :2]
        return points[((points[:, :2] >= least) & (points[:, :2] <= greatest)).all(1)]

    def _voxels(self, points: Tensor, step: Any) -> dict[str, Tensor]:
        limits = step.MAX_POINTS_PER_VOXEL, step.MAX_NUMBER_OF_VOXELS["test"]
        voxels, cells, counts = voxelization(
            points, step.VOXEL_SIZE, self._data.POINT_CLOUD_RANGE, *limits
        )
        return {
            "voxels": voxels,
            "voxel_coords": _in_batch_zero(cells),
            "voxel_num_points": counts.float(),
        }

    def _detect(self, batch: dict[str, Any], cameras: dict[str, Any] | None = None) -> BoxTensors:
        if cameras is not None:
            batch = {**batch, **cameras, "camera_imgs": cameras["images"]}
        (found,), *_ = self.network(batch)  # then the recall, and whatever a fork adds
        boxes = data_sets.shifted(self._data, found["pred_boxes"], sign=-1)
        return boxes, found["pred_scores"], found["pred_labels"]
