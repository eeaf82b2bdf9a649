"""What OpenPCDet's data set classes do to a sweep: in PyTorch, and by running upstream's class."""

from __future__ import annotations

import contextlib
import copy
import logging
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from onnx_bev._detector_info import PointFormat
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array

_BY_WORD_IN_CLASS_NAME = {
    "kitti": "KITTI",
    "nuscenes": "nuScenes",
    "lyft": "Lyft",
    "waymo": "Waymo",
    "once": "ONCE",
    "argo2": "Argoverse 2",
}
_LIDAR_COLUMNS = {"x", "y", "z", "intensity", "elongation", "timestamp"}
_JOIN_SWEEPS = ("nuScenes", "Lyft", "Waymo")
_WAYMO_COLUMNS, _WAYMO_NO_FLAG = 5, -1
_NO_FOLDER = "/sweep-in-memory"
_INFO = {
    "point_cloud": {
        "lidar_idx": "0",
        "lidar_sequence": "0",
        "sample_idx": 0,
        "velodyne_path": "0.bin",
    },
    "image": {"image_shape": np.zeros(2, int)},
    "lidar_path": "0.bin",
    "sweeps": [],
    **dict.fromkeys(["frame_id", "sequence_id", "token"], "0"),
}
"""A frame's entry in an info file, with the keys that any of upstream's classes reads."""


def _data_set_name(data: Any) -> str | None:
    """Forks call their classes such things as ActiveWaymoDataset, and use KITTI's for radar."""
    if not set(data.POINT_FEATURE_ENCODING.src_feature_list) <= _LIDAR_COLUMNS:
        return None
    class_name = str(data.get("DATASET")).lower()
    return next((name for word, name in _BY_WORD_IN_CLASS_NAME.items() if word in class_name), None)


def point_format(data: Any) -> PointFormat:
    """The points that a DATA_CONFIG takes, before any SHIFT_COOR."""
    encoding, name = data.POINT_FEATURE_ENCODING, _data_set_name(data)
    columns = list(encoding.src_feature_list)
    grid_range = np.reshape(data.POINT_CLOUD_RANGE, (2, 3)) - np.array(_shift(data))
    return PointFormat(
        columns,
        grid_range.ravel().tolist(),
        name,
        unused_columns=[item for item in columns[3:] if item not in encoding.used_feature_list],
        age_column="timestamp" if name in _JOIN_SWEEPS and "timestamp" in columns else None,
        drops_flagged_points=name == "Waymo" and not data.get("DISABLE_NLZ_FLAG_ON_POINTS"),
        sweeps=_sweeps(data) if name in _JOIN_SWEEPS else 1,
        drops_close_points=True,
        repeats_oldest_sweep=name in _JOIN_SWEEPS,
        crops_to_camera=bool(data.get("FOV_POINTS_ONLY", True)),
    )


def _sweeps(data: Any) -> int:
    """Waymo's configs give a range of frames, such as [-3, 0], and the others a number."""
    sequence = data.get("SEQUENCE_CONFIG") or {}
    if sequence.get("ENABLED"):
        first, last = sequence["SAMPLE_OFFSET"]
        return last - first + 1
    return int(data.get("MAX_SWEEPS") or 1)


def _shift(data: Any) -> list[float]:
    """ST3D, 3DTrans and their kin add SHIFT_COOR to the points, and take it off the boxes."""
    shift = data.get("SHIFT_COOR") or [0.0, 0.0, 0.0]
    if np.shape(shift) != (3,):
        raise InputError(f"the config's SHIFT_COOR is {shift!r}, expected x, y and z")
    return [float(part) for part in shift]


def shifted(data: Any, rows: Tensor, sign: int = 1) -> Tensor:
    """Points or boxes, moved by the config's SHIFT_COOR."""
    if not any(_shift(data)):
        return rows
    return torch.cat([rows[:, :3] + sign * torch.tensor(_shift(data)), rows[:, 3:]], 1)


def _with_waymos_tanh(data: Any, points: Tensor) -> Tensor:
    if "waymo" not in str(data.get("DATASET")).lower():
        return points
    chosen = data.get("POINTS_TANH_DIM")
    chosen = [3] if chosen is None else chosen
    count = len(data.POINT_FEATURE_ENCODING.src_feature_list)
    is_chosen = torch.tensor([column in chosen for column in range(count)])
    return torch.where(is_chosen, points.tanh(), points)


def load(data: Any, points: Tensor) -> Tensor:
    """From a sweep's values on disk to those that the data set's class hands on. It traces."""
    return shifted(data, _with_waymos_tanh(data, points))


class _ExistingPath(type(Path())):  # type: ignore[misc]
    def exists(self) -> bool:
        return True


class _Loaded(Exception):
    """Ends a data set's `__getitem__` at `prepare_data`, with the points that it has loaded."""


def _stop_with_points(data_dict: dict[str, Any]) -> None:
    raise _Loaded(data_dict["points"])


def _data_set_of_one_frame(config: Any) -> Any:
    """Upstream's class, built on an empty folder and then told of one frame without labels."""
    from pcdet import datasets

    data = copy.deepcopy(config.DATA_CONFIG)
    data.update(FOV_POINTS_ONLY=False, MAX_SWEEPS=1, SEQUENCE_CONFIG=None, USE_SHARED_MEMORY=False)
    data.pop("CAMERA_CONFIG", None)
    silent = logging.Logger("silent", logging.CRITICAL)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ImageSets").mkdir()
        for split in ("train", "val", "test", *data.get("DATA_SPLIT", {}).values()):
            Path(folder, "ImageSets", f"{Path(split).name}.txt").touch()
        data_set = datasets.__all__[data.DATASET](
            data, config.CLASS_NAMES, training=False, root_path=Path(folder), logger=silent
        )
    for name, value in list(vars(data_set).items()):
        if isinstance(value, Path):
            setattr(data_set, name, _ExistingPath(_NO_FOLDER))
        elif name.endswith("infos"):
            setattr(data_set, name, [_INFO])
    if hasattr(data_set, "toolkits"):  # ONCE's class reads through this
        data_set.toolkits.data_root = _NO_FOLDER
    data_set.sample_id_list = ["0"]
    data_set.get_calib = lambda index: None
    data_set.prepare_data = _stop_with_points
    return data_set


@contextlib.contextmanager
def _as_the_only_file(rows: Array) -> Iterator[None]:
    """NumPy reads these rows for any file in `_NO_FOLDER`, however a class lays that out."""

    def reading(real: Callable[..., Any], content: Array) -> Callable[..., Any]:
        def read(file: Any, *args: Any, **kwargs: Any) -> Any:
            is_ours = Path(str(file)).is_relative_to(_NO_FOLDER)
            return content.copy() if is_ours else real(file, *args, **kwargs)

        return read

    with (
        mock.patch.object(np, "fromfile", reading(np.fromfile, rows.ravel())),
        mock.patch.object(np, "load", reading(np.load, rows)),
    ):
        yield


class UpstreamLoader:
    """Does what `load` does, with the config's own data set class."""

    def __init__(self, config: Any) -> None:
        self._data, self._format = config.DATA_CONFIG, point_format(config.DATA_CONFIG)
        self._data_set = _data_set_of_one_frame(config)
        # Forks apply SHIFT_COOR in this class, and OpenPCDet itself does not know the key.
        sweep = _trial_sweep(self._format)
        self._shifts = not torch.equal(self._read(sweep)[:, :3], sweep[:, :3])

    def __call__(self, points: Tensor) -> Tensor:
        loaded = self._read(points)
        return loaded if self._shifts else shifted(self._data, loaded)

    def _read(self, points: Tensor) -> Tensor:
        on_disk = points
        if self._format.data_set == "Waymo":
            on_disk = functional.pad(points[:, :_WAYMO_COLUMNS], (0, 1), value=_WAYMO_NO_FLAG)
        with _as_the_only_file(on_disk.numpy(force=True)):
            try:
                self._data_set[0]
            except _Loaded as loaded:
                return self._with_ages(torch.from_numpy(loaded.args[0]).float(), points)
        raise LookupError("the class never calls prepare_data")

    def _with_ages(self, loaded: Tensor, points: Tensor) -> Tensor:
        """Upstream read one sweep, of age 0. The points may be several that are joined already."""
        if self._format.age_column is None or len(loaded) != len(points):
            return loaded
        place = self._format.columns.index(self._format.age_column)
        return torch.cat([loaded[:, :place], points[:, place:]], 1)


def _trial_sweep(taken: PointFormat) -> Tensor:
    """Values of every size from 0.01 to 300, in a number of rows that suits many widths."""
    generator = torch.Generator().manual_seed(0)
    shape = (2520, len(taken.columns))
    sweep = 10 ** torch.empty(shape).uniform_(-2, 2.5, generator=generator)
    sweep[:, :3] *= torch.randn(len(sweep), 3, generator=generator).sign()
    return sweep


def upstream_loader(config: Any) -> UpstreamLoader | None:
    """None if the config's class cannot read one file, or its files have other columns.

    Raises:
        InputError: The class does something else to a sweep than `load` does, as a fork's may.
    """
    data, taken = config.DATA_CONFIG, point_format(config.DATA_CONFIG)
    sweep = _trial_sweep(taken)
    try:
        loader = UpstreamLoader(config)
        theirs = loader(sweep)
    except Exception:  # a class that needs its data set's other files can fail in any way
        return None
    ours = load(data, sweep)
    if theirs.shape[1:] != ours.shape[1:] or _has_other_rows(theirs, ours):
        return None
    if len(theirs) != len(ours):
        raise _refusal(data, "drops or adds points")
    is_changed = ~torch.isclose(theirs, ours, atol=1e-6).all(0)
    if is_changed.any():
        names = [repr(name) for name, flag in zip(taken.columns, is_changed, strict=True) if flag]
        raise _refusal(data, f"changes {', '.join(names)}")
    return loader


def _has_other_rows(theirs: Tensor, ours: Tensor) -> bool:
    """Whether a .bin file was cut into rows of another width, which leaves far fewer of them."""
    widths = range(ours.shape[1] + 1, 11)
    return any(len(theirs) * width == ours.numel() for width in widths)


def _refusal(data: Any, what: str) -> InputError:
    return InputError(
        f"the config's {data.DATASET} {what} as it reads a sweep, in a way that the file would "
        "not. To do that to every sweep yourself, set DATASET: DatasetTemplate in the config"
    )
