"""An MMDetection3D config's test pipeline: as upstream runs it, and in PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev.torch._detectors import sampling
from onnx_bev.torch._detectors.checkouts import refuse

_Settings = Mapping[str, Any]
_Step = Callable[[Tensor], Tensor]

_LOADING = ("LoadPointsFromFile", "LoadPointsFromDict")
_LEAVE_POINTS_ALONE = (
    *("LoadAnnotations3D", "ObjectNameFilter", "ObjectRangeFilter"),
    *("Pack3DDetInputs", "PointSegClassMapping"),
)
_NOTES = {
    "GlobalAlignment": "GlobalAlignment needs each scene's matrix: align the points beforehand",
    "LoadPointsFromMultiSweeps": "join any earlier sweeps beforehand, with their age in seconds "
    "in the fifth column, which is 0 for the newest; the file repeats no sweep",
    "PointShuffle": "upstream shuffles the points; the file keeps their order",
}
_FLOOR_PERCENTILE = 0.99


def type_name(settings: _Settings) -> str:
    """A config names a class by a string, such as "mmdet.FPN", or in its newer form by itself."""
    kind = settings["type"]
    return kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__


def refuse_augmentation(steps: Sequence[_Settings]) -> None:
    for step in steps:
        may_augment = type_name(step) == "MultiScaleFlipAug3D"
        if may_augment and (step.get("flip") or step["pts_scale_ratio"] not in (1, [1])):
            raise refuse("MultiScaleFlipAug3D with flips or scales at test time")


def _flattened(steps: Sequence[_Settings]) -> Iterator[_Settings]:
    """The steps, without those that only pose as augmentation."""
    refuse_augmentation(steps)
    for step in steps:
        if type_name(step) != "MultiScaleFlipAug3D":
            yield step
        else:  # it tells its RandomFlip3D not to flip
            inner = [item for item in step["transforms"] if type_name(item) != "RandomFlip3D"]
            yield from _flattened(inner)


def _pick(use_dim: int | Sequence[int], points: Tensor) -> Tensor:
    return points[:, list(range(use_dim) if isinstance(use_dim, int) else use_dim)]


def _percentile(values: Tensor, percent: float) -> Tensor:
    """NumPy's, which lies between the two nearest values."""
    last = torch.ones_like(values, dtype=torch.int64).sum() - 1
    place = last.double() * (percent / 100)
    below = place.long()
    in_order = values.sort().values
    low, high = in_order[below], in_order[torch.minimum(below + 1, last)]
    return low + (high - low) * (place - below).float()


def _load(loader: Any, points: Tensor) -> Tensor:
    columns = list(_pick(loader.use_dim, points).split(1, dim=1))
    for column, is_squashed in ((3, loader.norm_intensity), (4, loader.norm_elongation)):
        if is_squashed:
            columns[column] = columns[column].tanh()
    if loader.shift_height:
        columns.insert(3, columns[2] - _percentile(columns[2][:, 0], _FLOOR_PERCENTILE))
    return torch.cat(columns, 1)


def _load_by_upstream(loader: Any, points: Tensor) -> Tensor:
    loader._load_points = lambda path: points.numpy(force=True).copy()
    return loader({"lidar_points": {"lidar_path": ""}})["points"].tensor


def _in_range(range_filter: Any, points: Tensor) -> Tensor:
    return sampling.strictly_inside(points, range_filter.pcd_range.tolist())


def _in_range_by_upstream(range_filter: Any, points: Tensor) -> Tensor:
    from mmdet3d.structures import LiDARPoints

    return range_filter({"points": LiDARPoints(points, points.shape[1])})["points"].tensor


def _moves_nothing(step: Any) -> bool:
    """For a GlobalRotScaleTrans."""
    shifts = [*step.rot_range, *step.translation_std]
    return not any(shifts) and list(step.scale_ratio_range) == [1, 1]


class Pipeline:
    def __init__(self, steps: Sequence[_Settings]) -> None:
        self.by_upstream: list[_Step] = []
        self.traceable: list[_Step] = []
        self.notes: list[str] = []
        self.columns: list[str] = []
        self.range: list[float] | None = None
        for settings in _flattened(steps):
            self._add(type_name(settings), settings)
        if not self.columns:
            raise InputError("the config's test pipeline loads no points")

    def _add(self, name: str, settings: _Settings) -> None:
        from mmdet3d.registry import TRANSFORMS

        if name in _NOTES:
            self.notes.append(_NOTES[name])
        if name in _LOADING:
            loader = TRANSFORMS.build({**settings, "type": "LoadPointsFromFile"})
            self._add_pair(_load_by_upstream, _load, loader)
            self.columns = _column_names(loader)
        elif name == "LoadPointsFromMultiSweeps":
            self._add_pair(_pick, _pick, TRANSFORMS.build(settings).use_dim)
            self.columns[4] = "time"
        elif name == "PointsRangeFilter":
            self._add_pair(_in_range_by_upstream, _in_range, TRANSFORMS.build(settings))
            self.range = [float(end) for end in settings["point_cloud_range"]]
        elif name in ("PointSample", "IndoorPointSample"):
            self._add_pair(_sample, _sample, settings)
            self.notes.append(sampling.note(settings["num_points"]))
        elif name == "GlobalRotScaleTrans":
            if not _moves_nothing(TRANSFORMS.build(settings)):
                raise refuse("a GlobalRotScaleTrans that moves the points at test time")
        elif name not in (*_NOTES, *_LEAVE_POINTS_ALONE):
            raise refuse(f"the step {name!r}")

    def _add_pair(
        self, by_upstream: Callable[..., Tensor], traceable: Callable[..., Tensor], step: Any
    ) -> None:
        self.by_upstream.append(functools.partial(by_upstream, step))
        self.traceable.append(functools.partial(traceable, step))


def _sample(settings: _Settings, points: Tensor) -> Tensor:
    return sampling.sample_evenly(points, settings["num_points"], settings.get("sample_range"))


def _column_names(loader: Any) -> list[str]:
    """A config only counts its columns. These are what its data sets keep in them."""
    usual = ["red", "green", "blue"] if loader.coord_type == "DEPTH" else ["intensity"]
    names = ["x", "y", "z", *usual]
    return [*names, *(f"column{number}" for number in range(len(names), loader.load_dim))][
        : loader.load_dim
    ]
