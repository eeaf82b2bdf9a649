"""Writing a run's results to the places that `-o` and `--picture` name."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnx_bev._array_files import write_npz
from onnx_bev._cli.destinations import PICTURE, Destination
from onnx_bev._cli.printing import warn
from onnx_bev._detector_info import DetectorInfo
from onnx_bev._model_files.feeding import Feed
from onnx_bev._model_files.result_folders import check_folder, remove_earlier_results
from onnx_bev.frames._cameras.results import as_occupancy, in_lidar_frame
from onnx_bev.frames._detections import Detections
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._occupancy import Occupancy
from onnx_bev.frames._outputs import BOX_COLUMNS, BoxOutputs, as_detections, the_rows
from onnx_bev.frames._writers.json_output import write_json
from onnx_bev.frames._writers.kitti_lines import write_kitti
from onnx_bev.frames._writers.nuscenes_submission import open_nuscenes
from onnx_bev.frames._writers.picture import draw_scenery, write_picture
from onnx_bev.frames._writers.rerun_recording import open_rerun
from onnx_bev.frames._writers.scenery import Scenery, scenery_of

_REMEMBERED_WARNINGS = 100


class Saver(contextlib.ExitStack):
    """A file that holds all frames appears when the `with` block ends without an error.

    Args:
        destinations: Their folders are checked, and made.
        planned: Every file that the run is to write.
        output_names: Those of the model.
        info: The model's metadata, if it is a detector.
        is_whole_run: False for one frame's results, which may join others in a folder.
    """

    def __init__(
        self,
        destinations: Sequence[Destination],
        planned: Sequence[Path],
        output_names: Sequence[str],
        info: DetectorInfo | None,
        is_whole_run: bool,
    ) -> None:
        super().__init__()
        self.destinations, self._info = destinations, info
        self._written = Counter(dict.fromkeys((place.path for place in destinations), 0))
        self._folders = dict.fromkeys(place.path for place in destinations if place.is_folder)
        in_folders = [file for file in planned if file.parent in self._folders]
        self._to_remove = in_folders if is_whole_run else []
        self._modes_of_removed: dict[Path, int] = {}
        self._open_files: dict[Path, Any] = {}
        self._warn = functools.lru_cache(_REMEMBERED_WARNINGS)(warn)  # so it says each once

        for folder in self._folders:
            for warning in check_folder(folder, planned, output_names, is_whole_run):
                warn(warning)
        for place in destinations:
            place.make_folder()

    def save(self, place: Destination, name: str, feed: Feed, results: Mapping[str, Any]) -> None:
        # Not before the first result, so that a run in which every frame fails loses nothing.
        self._modes_of_removed |= remove_earlier_results(self._to_remove)
        self._to_remove = []

        path = place.file_for(name)
        if place.format == "npz":
            write_npz(path, results)
        elif place.format == "json":
            write_json(path, results, self._info)
        else:
            self._save_found(path, place.format, feed, results)
        if path in self._modes_of_removed:
            path.chmod(self._modes_of_removed[path])
        self._written[place.path] += 1

    def summary(self) -> str:
        """Such as "3 files to boxes and 3 frames to drive.rrd". Empty without destinations."""
        parts = []
        for path, count in self._written.items():
            noun = "file" if path in self._folders else "frame"
            amount = {0: "nothing", 1: f"1 {noun}"}.get(count, f"{count} {noun}s")
            parts.append(f"{amount} to {path}")
        return " and ".join(parts)

    def _save_found(
        self, path: Path, format_name: str, feed: Feed, results: Mapping[str, Any]
    ) -> None:
        frame = feed.frame or Frame(None)
        found: Any = self._found(results, frame)  # the benchmarks' formats refuse a grid earlier
        if format_name == PICTURE:
            grid_range = self._info.grid_range if self._info else None
            write_picture(path, draw_scenery(self._scenery(frame, feed), found, grid_range))
        elif format_name == "rrd":
            scenery = self._scenery(frame, feed)
            self._opened(path, open_rerun).add(scenery, found, frame.time)
        elif format_name == "kitti":
            write_kitti(path, frame, found)
        else:
            assert self._info is not None
            lidar, cameras = bool(self._info.columns), self._info.rig is not None
            open_file = functools.partial(open_nuscenes, use_lidar=lidar, use_camera=cameras)
            self._opened(path, open_file)(frame, found)

    def _opened(self, path: Path, open_file: Callable[[Path], Any]) -> Any:
        if path not in self._open_files:
            self._open_files[path] = self.enter_context(open_file(path))
        return self._open_files[path]

    def _found(self, results: Mapping[str, Any], frame: Frame) -> Detections | Occupancy:
        if self._info and self._info.occupancy:
            return as_occupancy(results["occupancy"], self._info, frame)
        boxes = the_rows(results, BOX_COLUMNS, "box", "output with boxes")
        return in_lidar_frame(as_detections(BoxOutputs.around(*boxes, results), self._info), frame)

    def _scenery(self, frame: Frame, feed: Feed) -> Scenery:
        if self._info and self._info.rig:
            points = feed.arrays.get("points")
        else:
            _, points = the_rows(feed.arrays, 3, "point", "input with a sweep")
        # Cameras and labels would not line up with points that --fields has moved.
        return scenery_of(Frame(None) if feed.moves_points() else frame, points, self._warn)
