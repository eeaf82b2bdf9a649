"""Raw images and their calibration as a detector's inputs, with points for fusion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_bev._detector_info import Rig
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._cameras.rig import camera_inputs
from onnx_bev.frames._examples import named
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._geometry import pose_matrix
from onnx_bev.torch._detectors.interface import Examples, Inputs, Shapes, Tensors
from onnx_bev.torch._detectors.points_in import Points

_NUSCENES_ORDER = [
    *("CAM_FRONT", "CAM_FRONT_RIGHT", "CAM_FRONT_LEFT"),
    *("CAM_BACK", "CAM_BACK_LEFT", "CAM_BACK_RIGHT"),
]
"""That of every project's info files. A network may have learnt something for each place."""


def _other_images(images: Array) -> Array:
    """Each camera gets its neighbour's image, mirrored and a little darker."""
    return (np.roll(images, 1, axis=0)[:, :, ::-1] * np.float32(0.9)).astype(np.uint8)


def _other_intrinsics(cam2img: Array) -> Array:
    """Each camera's focal lengths and centre change by a few percent of its own."""
    numbers = np.arange(len(cam2img))
    factors = 1 + 0.04 * np.stack([np.cos(numbers), np.cos(numbers + 2), 0 * numbers], 1)
    return (cam2img * factors[:, :, None]).astype(np.float32)


def _other_poses(cam2frame: Array) -> Array:
    """Each camera turns by a few degrees and moves by a few decimetres, in a way of its own."""
    ways = [np.cos(number + np.array([0.4, 1.7, 2.9])) for number in range(len(cam2frame))]
    nudges = [pose_matrix(0.2 * way, [1, *(0.02 * way)]) for way in ways]
    return (cam2frame @ np.array(nudges)).astype(np.float32)


class Cameras(Inputs):
    """The inputs `images`, `cam2img` and `cam2frame`, and then those of `points`.

    Args:
        frame: That of the results. With "camera" there is no `cam2frame`.
        names: The cameras in the network's order, or None to take them from the first frame.
        count: How many the network takes, if it cannot take any number.
        points: For fusion.
    """

    rig: Rig
    """Known once the frames are read."""

    def __init__(
        self, frame: str, names: Sequence[str] | None, count: int | None, points: Points | None
    ) -> None:
        self._frame, self._names, self._count, self._points = frame, names, count, points

    @property
    def shapes(self) -> Shapes:
        count = len(self.rig.cameras)
        shapes: Shapes = {
            "images": (count, self.rig.height, self.rig.width, 3),
            "cam2img": (count, 3, 3),
        }
        if self._frame != "camera":
            shapes["cam2frame"] = (count, 4, 4)
        return shapes | (self._points.shapes if self._points else {})

    def _names_for(self, title: str, frame: Frame) -> Sequence[str]:
        if self._names is not None:
            return self._names
        names = [camera.name for camera in frame.cameras]
        if set(names) <= set(_NUSCENES_ORDER):
            names.sort(key=_NUSCENES_ORDER.index)
        if self._count == 1:
            return names[:1]
        if self._count not in (None, len(names)):
            raise InputError(
                f"{title} has the cameras {names}, but the network takes {self._count}"
            )
        return names

    def _rig_of(self, title: str, frame: Frame) -> Rig:
        if not frame.cameras:
            reasons = "".join(f"; {name}: {why}" for name, why in frame.unusable_cameras.items())
            raise InputError(
                f"the network needs cameras, and {title} has none{reasons}. Give a frame's .json "
                "that lists them, a data set's folder or a recording"
            )
        names = self._names_for(title, frame)
        first = next((item for item in frame.cameras if item.name in names), frame.cameras[0])
        return Rig(list(names), first.image.height, first.image.width, self._frame)

    def read(self, frames: Sequence[Frame], columns: int | None, fields: str | None) -> Examples:
        by_title = named(frames)
        self.rig = rig = self._rig_of(*next(iter(by_title.items())))
        tensors = {
            title: list(camera_inputs(frame, rig).values()) for title, frame in by_title.items()
        }
        note = f"the file takes {', '.join(rig.cameras)}, each {rig.width} x {rig.height}"
        if self._points is None:
            return Examples(tensors, [note], [])
        points, notes, warnings = self._points.read(frames, columns, fields)
        joined = {title: [*tensors[title], *points[title]] for title in tensors}
        return Examples(joined, [note, *notes], warnings)

    def variations(self, examples: Sequence[Tensors]) -> dict[str, Tensors]:
        """The images and the calibration change by turns, so that a failure tells which is lost."""
        first, last = (dict(zip(self.shapes, examples[at], strict=True)) for at in (0, -1))
        first["images"] = _other_images(first["images"])
        last["cam2img"] = _other_intrinsics(last["cam2img"])
        if "cam2frame" in last:
            last["cam2frame"] = _other_poses(last["cam2frame"])
        if self._points is not None:
            sweeps = [[frame["points"]] for frame in (first, last)]
            (first["points"],), (last["points"],), _ = self._points.variations(sweeps).values()
        return {
            "a frame with other images": list(first.values()),
            "a frame with other calibration": list(last.values()),
        }

    def emptied(self, example: Tensors) -> Tensors | None:
        return None if self._points is None else [*example[:-1], example[-1][:0]]

    def metadata(self, examples: Sequence[Tensors]) -> dict[str, Any]:
        sweeps = [example[-1:] for example in examples]
        return {"rig": self.rig, **(self._points.metadata(sweeps) if self._points else {})}
