"""What a detector's file says about its inputs and its results, as JSON in its metadata."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_bev._errors import ModelError

KEY = "onnx_bev.detector"
OLDEST_AGE = 5.0
"""In seconds. Ten sweeps of nuScenes span half a second, and its ring numbers run to 31."""
CALIBRATION = ("cam2img", "cam2frame")
FRAMES = ("lidar", "ego", "camera")
PLAIN_BOXES, OLD_BOXES, CAMERA_BOXES = BOX_FORMS = ("plain", "before 1.0", "camera")
"""MMDetection3D's boxes had another form before release 1.0, and have one in a camera's frame."""
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class PointFormat:
    """The points that a detector takes, as far as its config tells."""

    columns: Sequence[str]
    grid_range: Sequence[float] | None
    """The least x, y and z, then the greatest. None for a detector without a grid."""
    data_set: str | None = None
    """KITTI, nuScenes, Lyft, Waymo, ONCE or Argoverse 2. None for any other."""
    unused_columns: Sequence[str] = ()
    """Those that the network never sees."""
    age_column: str | None = None
    """The one for the seconds since a point's sweep was taken, which are 0 for the newest."""
    drops_flagged_points: bool = False
    """Whether upstream's loader drops the points that Waymo flags as in a no-label zone."""
    sweeps: int | None = None
    """How many sweeps upstream joins, with the newest. None if that is not known."""
    drops_close_points: bool = False
    """Whether it leaves the points within 1 m along both x and y out of the earlier sweeps."""
    repeats_oldest_sweep: bool = False
    """Whether it makes up the number of sweeps that way at the start of a scene."""
    crops_to_camera: bool = True
    """Whether it crops a frame of KITTI's folders to the camera's view."""
    turns_sweep_offsets: bool = False
    """Whether it moves an earlier sweep of nuScenes' by `R p + inv(R) t`, and not by `R p + t`."""

    @property
    def age_place(self) -> int | None:
        return None if self.age_column is None else self.columns.index(self.age_column)


@dataclass(frozen=True)
class Column:
    """A column of the points, and the range that it had in the examples."""

    name: str
    least: float
    greatest: float
    usual: tuple[float, float] | None = None
    """The range of most values in any frame, without outliers. Release 0789614 did not save it."""


@dataclass(frozen=True)
class Rig:
    """The cameras that a network takes."""

    cameras: Sequence[str]
    """Their names, in the order of the input `images`."""
    height: int
    width: int
    frame: str
    """That of the results, and of `cam2frame`. With "camera", the file has no such input."""
    takes_can_bus: bool = False
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """The calibration inputs that were made constant, each with its value."""


@dataclass(frozen=True)
class Grid:
    """What the output `occupancy` covers."""

    free: int
    """The label of an empty cell."""
    extent: Sequence[float]
    """The least x, y and z, then the greatest."""


@dataclass(frozen=True)
class DetectorInfo:
    """Saved files hold these fields by name. A reader ignores any that it does not know.

    `PointFormat` describes those from `grid_range` to `crops_to_camera`. Release 0789614 saved
    none after `grid_range`.
    """

    project: str
    classes: Mapping[int, str]
    """The name for each label."""
    box_columns: Sequence[str] = ()
    box_convention: str = ""
    """In words: where a box's z is, and how its yaw turns."""
    columns: Sequence[Column] = ()
    """Empty for a network that takes no points."""
    grid_range: list[float] | None = None
    data_set: str | None = None
    unused_columns: Sequence[str] = ()
    age_column: str | None = None
    drops_flagged_points: bool = False
    sweeps: int | None = None
    drops_close_points: bool = False
    repeats_oldest_sweep: bool = False
    crops_to_camera: bool = True
    turns_sweep_offsets: bool = False
    box_form: str = PLAIN_BOXES
    rig: Rig | None = None
    occupancy: Grid | None = None
    state: Mapping[str, str] = field(default_factory=dict)
    """For each input that holds what the network remembers, the output that it is fed from."""

    @property
    def results_frame(self) -> str:
        """ "lidar", "ego", or the name of a camera."""
        if self.rig is None:
            return "lidar"
        return self.rig.cameras[0] if self.rig.frame == "camera" else self.rig.frame

    @property
    def point_format(self) -> PointFormat:
        shared = {item.name: getattr(self, item.name) for item in dataclasses.fields(PointFormat)}
        shared["columns"] = [column.name for column in self.columns]
        return PointFormat(**shared)

    @property
    def box_z(self) -> str | None:
        """Where a box's z is: "middle" or "bottom". None if `box_convention` does not say."""
        return next((word for word in ("bottom", "middle") if word in self.box_convention), None)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), allow_nan=False)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> DetectorInfo | None:
        """None for a model that `onnx-bev export` did not write."""
        if KEY not in metadata:
            return None
        try:
            return _parse(json.loads(metadata[KEY]))
        except _DAMAGE as error:
            raise damaged(f"{type(error).__name__}: {error}") from None


def damaged(cause: str) -> ModelError:
    return ModelError(f"the model's metadata {KEY!r} is damaged ({cause}); export it again")


def _parse(saved: Any) -> DetectorInfo:
    columns = [_column(item) for item in saved["columns"]]
    names = [column.name for column in columns]
    info = DetectorInfo(
        str(saved["project"]),
        {int(label): str(name) for label, name in saved["classes"].items()},
        [str(name) for name in saved["box_columns"]],
        str(saved["box_convention"]),
        columns,
        None if saved["grid_range"] is None else _range(saved["grid_range"], axes=3),
        None if saved.get("data_set") is None else str(saved["data_set"]),
        list(saved.get("unused_columns", [])),
        saved.get("age_column", _age_column_by_name(names)),
        _flag(saved, "drops_flagged_points", False),
        saved.get("sweeps"),
        _flag(saved, "drops_close_points", saved["project"] == "OpenPCDet"),  # it always does
        _flag(saved, "repeats_oldest_sweep", False),
        _flag(saved, "crops_to_camera", True),
        _flag(saved, "turns_sweep_offsets", False),
        _one_of(BOX_FORMS, saved.get("box_form", PLAIN_BOXES)),
        _rig(saved["rig"]) if saved.get("rig") else None,
        _grid(saved["occupancy"]) if saved.get("occupancy") else None,
        {str(name): str(output) for name, output in saved.get("state", {}).items()},
    )
    takes_points = names or info.rig is None
    if takes_points and len(set(names)) < max(len(names), 3):
        raise ValueError(f"the columns are {names}")
    if not {*info.unused_columns, info.age_column} <= {*names, None}:
        raise ValueError("it names a column that the points do not have")
    if info.sweeps is not None and not (isinstance(info.sweeps, int) and info.sweeps >= 1):
        raise ValueError("sweeps is not a whole number of at least 1")
    return info


def _one_of(choices: Sequence[str], saved: Any) -> str:
    if saved not in choices:
        raise ValueError(f"{saved!r:.40} is not one of {choices}")
    return saved


def _rig(saved: Any) -> Rig:
    first, *others = map(str, saved["cameras"])
    return Rig(
        [first, *others],
        int(saved["height"]),
        int(saved["width"]),
        _one_of(FRAMES, saved["frame"]),
        _flag(saved, "takes_can_bus", False),
        {name: np.array(value, float).tolist() for name, value in saved["fixed"].items()},
    )


def _grid(saved: Any) -> Grid:
    return Grid(int(saved["free"]), _range(saved["extent"], axes=3))


def _flag(saved: Any, key: str, default: bool) -> bool:
    value = saved.get(key, default)
    if not isinstance(value, bool):
        raise ValueError(f"{key} is neither true nor false")
    return value


def _column(saved: Any) -> Column:
    least, greatest = _range([saved["least"], saved["greatest"]])
    if saved.get("usual") is None:
        return Column(str(saved["name"]), least, greatest)
    low, high = _range(saved["usual"])
    return Column(str(saved["name"]), least, greatest, (low, high))


def _range(saved: Any, axes: int = 1) -> list[float]:
    """The least value on each axis, then the greatest."""
    ends = [float(end) for end in saved]
    is_whole = len(ends) == 2 * axes and all(map(math.isfinite, ends))
    if not is_whole or any(ends[axis] > ends[axes + axis] for axis in range(axes)):
        raise ValueError(f"{ends[:6]} is not a range")
    return ends


def _age_column_by_name(names: Sequence[str]) -> str | None:
    """nuScenes and Lyft have it fifth, and Waymo sixth. A radar's later `time` runs below 0."""
    return next((name for name in names[4:6] if name in ("time", "timestamp")), None)
