"""An MMDetection3D config's test pipeline: as upstream runs it, and in PyTorch."""

from __future__ import annotations

import functools
import pickle
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev.torch._adapt.checkouts import refuse
from onnx_bev.torch._detectors import sampling
from onnx_bev.torch._projects.mmdetection3d.configs import type_name

_Settings = Mapping[str, Any]
_Step = Callable[[Tensor], Tensor]

_LOADING = ("LoadPointsFromFile", "LoadPointsFromDict")
_LEAVE_POINTS_ALONE = (
    *("LoadAnnotations3D", "ObjectNameFilter", "ObjectRangeFilter"),
    *("Pack3DDetInputs", "PointSegClassMapping"),
)
_NOTES = {
    "GlobalAlignment": "GlobalAlignment needs each scene's matrix: align the points beforehand",
}
_FLOOR_PERCENTILE = 0.99
_AGE = 4
"""The column in which LoadPointsFromMultiSweeps keeps a point's age."""
_CLOSE = 1.0
"""Its `remove_close` drops the points within this many metres along both x and y."""


def refuse_augmentation(steps: Sequence[_Settings]) -> None:
    for step in steps:
        may_augment = type_name(step) == "MultiScaleFlipAug3D"
        if may_augment and (step.get("flip") or step["pts_scale_ratio"] not in (1, [1])):
            raise refuse("MultiScaleFlipAug3D with flips or scales at test time")


def flattened(steps: Sequence[_Settings]) -> Iterator[_Settings]:
    """The steps, without those that only pose as augmentation."""
    refuse_augmentation(steps)
    for step in steps:
        if type_name(step) != "MultiScaleFlipAug3D":
            yield step
        else:  # it tells its RandomFlip3D not to flip
            inner = [item for item in step["transforms"] if type_name(item) != "RandomFlip3D"]
            yield from flattened(inner)


def loads_points(steps: Sequence[_Settings]) -> bool:
    return any(type_name(step) in _LOADING for step in flattened(steps))


def _listed(use_dim: int | Sequence[int]) -> list[int]:
    return list(range(use_dim) if isinstance(use_dim, int) else use_dim)


def _pick(use_dim: int | Sequence[int], points: Tensor) -> Tensor:
    return points[:, _listed(use_dim)]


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


def _join(joiner: Any, points: Tensor) -> Tensor:
    """With `pad_empty_sweeps`, a lone sweep stands in for the earlier ones too."""
    if joiner.pad_empty_sweeps:
        is_lone = ((points[:, _AGE] != 0).sum() == 0).long()
        repeated = points[: points.shape[0] * is_lone]
        if joiner.remove_close:
            repeated = repeated[(repeated[:, 0].abs() >= _CLOSE) | (repeated[:, 1].abs() >= _CLOSE)]
        points = torch.cat([points, *[repeated] * joiner.sweeps_num])
    return _pick(joiner.use_dim, points)


def _join_by_upstream(joiner: Any, points: Tensor) -> Tensor:
    from mmdet3d.structures import LiDARPoints

    if points[:, _AGE].any():  # joined already, and upstream would set every age to 0
        return _pick(joiner.use_dim, points)
    frame = {"points": LiDARPoints(points, points.shape[1]), "timestamp": 0}
    return joiner(frame)["points"].tensor


def _in_range(range_filter: Any, points: Tensor) -> Tensor:
    return sampling.strictly_inside(points, range_filter.pcd_range.tolist())


def _as_it_is(step: Any, points: Tensor) -> Tensor:
    """Upstream's own code, for a step that needs only the points."""
    from mmdet3d.structures import LiDARPoints

    return step({"points": LiDARPoints(points, points.shape[1])})["points"].tensor


def _random_states() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])


def _moves_nothing(step: Any) -> bool:
    """For a GlobalRotScaleTrans."""
    shifts = [*step.rot_range, *step.translation_std]
    return not any(shifts) and list(step.scale_ratio_range) == [1, 1]


class Pipeline:
    def __init__(
        self, steps: Sequence[_Settings], data_set: str | None, has_cameras: bool = False
    ) -> None:
        self._has_cameras = has_cameras
        self.by_upstream: list[_Step] = []
        self.traceable: list[_Step] = []
        self.notes: list[str] = []
        self.columns: list[str] = []
        self.used_columns: list[str] = []
        self.age_column: str | None = None
        self.sweeps = 1
        self.drops_close_points = False
        self.range: list[float] | None = None
        self.shuffles = False
        self._data_set = data_set
        for settings in flattened(steps):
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
            self.columns = _column_names(loader, self._data_set)
            self.used_columns = [self.columns[place] for place in _listed(loader.use_dim)]
        elif name == "LoadPointsFromMultiSweeps":
            self._add_joining(TRANSFORMS.build(settings))
        elif name == "PointShuffle":
            self.shuffles = True
        elif name == "PointsRangeFilter":
            self._add_pair(_as_it_is, _in_range, TRANSFORMS.build(settings))
            self.range = [float(end) for end in settings["point_cloud_range"]]
        elif name in ("PointSample", "IndoorPointSample"):
            self._add_pair(_sample, _sample, settings)
            self.notes.append(sampling.note(settings["num_points"]))
            self.shuffles = True
        elif name == "GlobalRotScaleTrans":
            if not _moves_nothing(TRANSFORMS.build(settings)):
                raise refuse("a GlobalRotScaleTrans that moves the points at test time")
        elif name not in (*_NOTES, *_LEAVE_POINTS_ALONE):
            self._add_unknown(name, settings)

    def _add_unknown(self, name: str, settings: _Settings) -> None:
        """A step that we do not know, such as a fork's. The trace follows its own code."""
        from mmdet3d.registry import TRANSFORMS

        points = torch.linspace(-3, 3, 90 * len(self.used_columns)).reshape(
            90, len(self.used_columns)
        )
        before = _random_states()
        try:
            _as_it_is(step := TRANSFORMS.build(settings), points)
        except Exception as error:  # it may need any part of a data set's entry
            if self._has_cameras:  # so it is one of the images' steps
                return
            why = f"it does not run on points alone ({type(error).__name__}: {error})"
            raise refuse(f"the step {name!r}", why) from None
        if _random_states() != before:
            raise refuse(f"the step {name!r}", "it is random")
        self._add_pair(_as_it_is, _as_it_is, step)

    def _add_joining(self, joiner: Any) -> None:
        if len(self.used_columns) <= _AGE:
            raise refuse("LoadPointsFromMultiSweeps after a loader with fewer than five columns")
        self._add_pair(_join_by_upstream, _join, joiner)
        self.sweeps = 1 + joiner.sweeps_num
        self.drops_close_points = bool(joiner.remove_close)
        self.age_column = "time"
        self.columns[self.columns.index(self.used_columns[_AGE])] = self.age_column
        self.used_columns[_AGE] = self.age_column
        self.used_columns = [self.used_columns[place] for place in joiner.use_dim]

    def thin_for(self, voxel_layer: Any) -> None:
        """Stand in for the pipeline's shuffling, where the voxel layer can run out of voxels."""
        if self.shuffles and voxel_layer is not None and voxel_layer.max_num_points != -1:
            self._add_pair(_thin, _thin, voxel_layer)

    def _add_pair(
        self, by_upstream: Callable[..., Tensor], traceable: Callable[..., Tensor], step: Any
    ) -> None:
        self.by_upstream.append(functools.partial(by_upstream, step))
        self.traceable.append(functools.partial(traceable, step))


def _sample(settings: _Settings, points: Tensor) -> Tensor:
    return sampling.sample_evenly(points, settings["num_points"], settings.get("sample_range"))


def _thin(voxel_layer: Any, points: Tensor) -> Tensor:
    _, most = voxel_layer.max_voxels  # in training, and in a test
    size, bounds = voxel_layer.voxel_size, voxel_layer.point_cloud_range
    return points if most == -1 else sampling.thinned_if_too_dense(points, size, bounds, most)


def _column_names(loader: Any, data_set: str | None) -> list[str]:
    """A config only counts its columns. These are what its data sets keep in them."""
    usual = ["red", "green", "blue"] if loader.coord_type == "DEPTH" else ["intensity"]
    names = ["x", "y", "z", *usual, *["elongation"] * (data_set == "Waymo")]
    numbered = [f"column{place + 1}" for place in range(len(names), loader.load_dim)]
    return [*names, *numbered][: loader.load_dim]
