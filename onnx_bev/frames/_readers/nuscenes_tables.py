"""The JSON tables of one version of nuScenes, cut down to what frames need."""

from __future__ import annotations

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from onnx_bev._array_files import reading
from onnx_bev._opdef import Array
from onnx_bev.frames._geometry import pose_matrix
from onnx_bev.frames._readers.splits import Split

LIDAR = "LIDAR_TOP"

_Row = dict[str, Any]
_Kept = TypeVar("_Kept")


class Placement(NamedTuple):
    translation: list[float]
    rotation: list[float]

    @classmethod
    def of(cls, row: _Row) -> Placement:
        return cls(row["translation"], row["rotation"])

    @property
    def matrix(self) -> Array:
        return pose_matrix(self.translation, self.rotation)


class Sensor(NamedTuple):
    channel: str
    on_vehicle: Placement
    intrinsics: list[list[float]]
    """Empty, but for a camera."""


class Capture(NamedTuple):
    """A row of `sample_data`: one sweep, or one image."""

    file: str
    microseconds: int
    sensor: Sensor
    ego_pose: str
    previous: str
    key_frame_of: str | None
    """A sample's token."""


class Sample(NamedTuple):
    microseconds: int
    token: str
    scene: str


class Annotation(NamedTuple):
    sample: str
    category: str
    in_world: Placement
    size: list[float]
    """Width, length and height."""


class Tables:
    """It reads the rows of the split's scenes, or of all."""

    def __init__(self, folder: Path, split: Split | None) -> None:
        self._folder = folder
        self._samples = self._read_samples(split)
        self.captures = self._read_captures(self._samples.keys())
        needed = {capture.ego_pose for capture in self.captures.values()}
        self.ego_poses = self._read(
            "ego_pose", lambda row: Placement.of(row) if row["token"] in needed else None
        )
        self.key_frames: dict[str, list[Capture]] = defaultdict(list)
        """Each sample's sweep and images."""
        for capture in self.captures.values():
            if capture.key_frame_of:
                self.key_frames[capture.key_frame_of].append(capture)

    @property
    def samples(self) -> list[Sample]:
        """Scene by scene, and each in the order of time."""
        in_order = sorted(self._samples.values())
        starts = {sample.scene: sample.microseconds for sample in reversed(in_order)}
        return sorted(in_order, key=lambda sample: (starts[sample.scene], sample.scene))

    @functools.cached_property
    def annotations(self) -> dict[str, list[Annotation]]:
        """By their sample's token. Only pictures need them, and the table is large."""
        categories = self._read("category", lambda row: row["name"])
        by_instance = self._read("instance", lambda row: categories[row["category_token"]])

        def annotation(row: _Row) -> Annotation | None:
            if row["sample_token"] not in self._samples:
                return None
            category = by_instance[row["instance_token"]]
            return Annotation(row["sample_token"], category, Placement.of(row), row["size"])

        by_sample = defaultdict(list)
        for item in self._read("sample_annotation", annotation).values():
            by_sample[item.sample].append(item)
        return by_sample

    def _read_samples(self, split: Split | None) -> dict[str, Sample]:
        scenes = self._read("scene", lambda row: row["name"])
        if split:
            split.require_in(scenes.values(), self._folder)
        chosen = set(split.names if split else scenes.values())

        def sample(row: _Row) -> Sample | None:
            scene = scenes[row["scene_token"]]
            if not row["token"].replace("-", "").replace("_", "").isalnum():  # it names a result
                raise ValueError(f"the token {row['token']!r:.60} is not letters and digits")
            return Sample(int(row["timestamp"]), row["token"], scene) if scene in chosen else None

        return self._read("sample", sample)

    def _read_captures(self, samples: Collection[str]) -> dict[str, Capture]:
        """All of the lidar's, and the key frames of the cameras."""
        channels = self._read("sensor", lambda row: row["channel"])
        sensors = self._read(
            "calibrated_sensor",
            lambda row: Sensor(
                channels[row["sensor_token"]], Placement.of(row), row["camera_intrinsic"]
            ),
        )

        def capture(row: _Row) -> Capture | None:
            sensor, is_key_frame = sensors[row["calibrated_sensor_token"]], row["is_key_frame"]
            is_needed = sensor.channel == LIDAR or (is_key_frame and sensor.intrinsics)
            if not is_needed or row["sample_token"] not in samples:
                return None
            return Capture(
                row["filename"],
                row["timestamp"],
                sensor,
                row["ego_pose_token"],
                row["prev"],
                row["sample_token"] if is_key_frame else None,
            )

        return self._read("sample_data", capture)

    def _read(self, table: str, convert: Callable[[_Row], _Kept | None]) -> dict[str, _Kept]:
        """The rows that convert to something, by token.

        Each is converted as it is parsed, since a table can have millions.
        """
        kept: dict[str, _Kept] = {}

        def keep(row: _Row) -> None:
            if (converted := convert(row)) is not None:
                kept[row["token"]] = converted

        path = self._folder / f"{table}.json"
        with reading(path):
            try:
                json.loads(path.read_text("utf-8-sig"), object_hook=keep)
            except KeyError as error:
                raise ValueError(f"a row needs {error}, which is not there") from None
        return kept
