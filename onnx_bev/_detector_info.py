"""What a detector's file says about its points and its boxes, as JSON in its metadata."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx_bev._errors import ModelError

KEY = "onnx_bev.detector"
OLDEST_AGE = 5.0
"""In seconds. Ten sweeps of nuScenes span half a second, and its ring numbers run to 31."""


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


@dataclass(frozen=True)
class Column:
    """A column of the points, and the range that it had in the examples."""

    name: str
    least: float
    greatest: float


@dataclass(frozen=True)
class DetectorInfo:
    """Saved files hold these fields by name. A reader ignores any that it does not know."""

    project: str
    classes: Mapping[int, str]
    """The name for each label."""
    box_columns: list[str]
    box_convention: str
    """In words: where a box's z is, and how its yaw turns."""
    columns: list[Column]
    grid_range: list[float] | None
    """The least x, y and z, then the greatest. None for a detector without a grid."""

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), allow_nan=False)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> DetectorInfo | None:
        """None for a model that `onnx-bev export` did not write."""
        if KEY not in metadata:
            return None
        try:
            saved = json.loads(metadata[KEY])
            return cls(
                str(saved["project"]),
                {int(label): str(name) for label, name in saved["classes"].items()},
                [str(name) for name in saved["box_columns"]],
                str(saved["box_convention"]),
                [
                    Column(str(item["name"]), float(item["least"]), float(item["greatest"]))
                    for item in saved["columns"]
                ],
                saved["grid_range"] and [float(end) for end in saved["grid_range"]],
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise ModelError(f"the model's metadata {KEY!r} is damaged: {cause}") from None
