"""Frames and their results as a Rerun recording. Everything is in the lidar's frame."""

from __future__ import annotations

import contextlib
import io
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from onnx_bev._array_files import WRITER
from onnx_bev._files import staged
from onnx_bev._opdef import Array
from onnx_bev.frames._cameras.results import in_lidar_frame
from onnx_bev.frames._detections import Detections
from onnx_bev.frames._extras import require
from onnx_bev.frames._frame import Camera, Frame
from onnx_bev.frames._geometry import moved
from onnx_bev.frames._occupancy import Occupancy
from onnx_bev.frames._writers.captions import INK, colour
from onnx_bev.frames._writers.scenery import Scenery, scenery_of

_POINT_INK = (170, 170, 170)
_JPEG_QUALITY = 90


@contextlib.contextmanager
def open_rerun(path: str | os.PathLike[str]) -> Iterator[RerunWriter]:
    """Write a Rerun recording, as `onnx-bev run -o NAME.rrd` does. It needs the extra `rerun`.

    Use it in a `with` statement. The file appears when that ends without an error.

    Args:
        path: The `.rrd` file to write.

    Returns:
        A function `write(frame, found, points=None)`, whose arguments are those of `draw`. Each
        call adds a step to the timeline.
    """
    require("rerun", f"writing {path}")
    import rerun

    # With Rerun's default id, a viewer would merge all recordings that one process writes.
    with (
        staged(Path(path)) as temporary,
        rerun.RecordingStream(WRITER, recording_id=uuid.uuid4()) as stream,
    ):
        stream.save(temporary)
        yield RerunWriter(stream)


class RerunWriter:
    def __init__(self, stream: Any) -> None:
        import rerun

        self._rerun, self._stream, self._frames = rerun, stream, 0
        self._parts: set[str] = set()
        """The entities of the latest frame."""
        stream.log("lidar", rerun.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)

    def __call__(
        self, frame: Frame, found: Detections | Occupancy, points: ArrayLike | None = None
    ) -> None:
        found = in_lidar_frame(found, frame) if isinstance(found, Detections) else found
        self.add(scenery_of(frame, points), found, frame.time)

    def add(self, scenery: Scenery, found: Detections | Occupancy, time: float | None) -> None:
        self._stream.reset_time()
        self._stream.set_time("frame", sequence=self._frames)
        if time is not None:
            self._stream.set_time("time", timestamp=time)
        self._frames += 1

        earlier_parts, self._parts = self._parts, set()
        self._log("points", self._rerun.Points3D(scenery.positions, colors=_POINT_INK))
        if isinstance(found, Occupancy):
            self._log_grid(found)
        else:
            self._log_found(found)
        if (labelled := scenery.labelled) is not None:
            self._log("labelled", self._boxes(labelled.boxes, labelled.names, [INK]))
        for camera in scenery.cameras:
            self._log_camera(camera)
        for part in earlier_parts - self._parts:  # a viewer would go on showing it
            self._stream.log(f"lidar/{part}", self._rerun.Clear(), strict=True)
        self._stream.flush()  # or else a slow disk would let the frames pile up in memory

    def _log(self, part: str, *contents: Any) -> None:
        self._parts.add(part)
        self._stream.log(f"lidar/{part}", *contents, strict=True)

    def _boxes(self, boxes: Array, captions: list[str], colours: ArrayLike) -> Any:
        quaternions = np.zeros((len(boxes), 4), np.float32)  # x, y, z, w
        quaternions[:, 2], quaternions[:, 3] = np.sin(boxes[:, 6] / 2), np.cos(boxes[:, 6] / 2)
        return self._rerun.Boxes3D(
            centers=boxes[:, :3],
            sizes=boxes[:, 3:6],
            quaternions=quaternions,
            labels=captions,
            colors=np.array(colours, np.uint8).reshape(-1, 3),
        )

    def _log_found(self, found: Detections) -> None:
        boxes = found.boxes
        colours = np.array([*map(colour, found.labels.tolist())], np.uint8).reshape(-1, 3)
        scored = zip(found.names, found.scores, strict=True)
        captions = [f"{name} {score:.2f}" if np.isfinite(score) else name for name, score in scored]
        self._log("boxes", self._boxes(boxes, captions, colours))
        if boxes.shape[1] >= 9:
            vectors = np.pad(boxes[:, 7:9], ((0, 0), (0, 1)))
            arrows = self._rerun.Arrows3D(origins=boxes[:, :3], vectors=vectors, colors=colours)
            self._log("velocities", arrows)

    def _log_grid(self, grid: Occupancy) -> None:
        is_filled = grid.cells != grid.free
        centres = (np.argwhere(is_filled) + 0.5) * grid.cell_size + grid.extent[:3]
        if grid.lidar2grid is not None:
            centres = moved(centres, np.linalg.inv(grid.lidar2grid))
        palette = np.array([colour(label) for label in range(len(grid.classes))], np.uint8)
        colours, radius = palette[grid.cells[is_filled]], grid.cell_size.min() / 2
        self._log("occupancy", self._rerun.Points3D(centres, colors=colours, radii=radius))

    def _log_camera(self, camera: Camera) -> None:
        rerun, pose, jpeg = self._rerun, camera.cam2lidar, io.BytesIO()
        camera.image.convert("RGB").save(jpeg, "JPEG", quality=_JPEG_QUALITY)
        self._log(
            f"cameras/{rerun.escape_entity_path_part(camera.name)}",
            rerun.Transform3D(translation=pose[:3, 3], mat3x3=pose[:3, :3]),
            rerun.Pinhole(image_from_camera=camera.cam2img, resolution=camera.image.size),
            rerun.EncodedImage(contents=jpeg.getvalue(), media_type="image/jpeg"),
        )
