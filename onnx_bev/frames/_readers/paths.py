"""The frames that a path stands for."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from onnx_bev._array_files import reading
from onnx_bev._errors import InputError
from onnx_bev.frames._extras import require
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._readers.ahead import one_ahead
from onnx_bev.frames._readers.files import FrameFiles, frames_in, visible_files, with_suffix
from onnx_bev.frames._readers.kitti import KittiFolder, is_kitti_folder
from onnx_bev.frames._readers.nuscenes import NuScenesFolder, table_folders
from onnx_bev.frames._readers.source import Source
from onnx_bev.frames._readers.splits import read_split

_RECORDINGS = (".bag", ".mcap", ".db3")
_MOST_SWEEPS = 100


class Choices(NamedTuple):
    """`read_frames` describes the first three."""

    topic: str | None = None
    sweeps: int | None = None
    split: str | os.PathLike[str] | None = None
    with_cameras: bool = True
    """Without them, a recording's images are not even read from the disk."""


def read_frames(
    path: str | os.PathLike[str],
    *,
    topic: str | None = None,
    sweeps: int | None = None,
    split: str | os.PathLike[str] | None = None,
    skip_bad: bool = False,
) -> Iterator[Frame]:
    """Read the frames of a file, a folder, a recording or a data set; see docs/recordings.md.

    A recording that was cut short gives the frames that it has, with a warning.

    Args:
        path: A sweep, a frame's JSON file or a folder of those; a ROS bag or an `.mcap` file; or
            a folder of KITTI's or nuScenes'.
        topic: Which lidar to take, if a recording has several.
        sweeps: How many sweeps a detector joins for each frame, with the frame's own. By default,
            as many as its config says.
        split: A text file that lists the frames of KITTI, or the scenes of nuScenes, to take.
        skip_bad: Warn of a frame that cannot be read, and go on with the next.

    Returns:
        An iterator of `Frame`, in the order of their names. It reads one frame ahead.

    Raises:
        InputError: The path has no frames. A frame that cannot be read raises it in its turn, and
            the iterator can then go on.
    """
    source = open_source(Path(path), Choices(topic, sweeps, split))
    # Unlike a generator, `map` goes on after an error.
    return map(_unless_error, _outcomes(source, skip_bad))


def _outcomes(source: Source, skip_bad: bool) -> Iterator[Frame | Exception]:
    def warn_of_source() -> None:
        for text in source.new_warnings():
            warnings.warn(text, stacklevel=3)

    warn_of_source()
    for _, outcome in one_ahead(source.entries(), source.read):
        if skip_bad and not isinstance(outcome, Frame):
            warnings.warn(f"left out a frame: {outcome}", stacklevel=2)
        else:
            yield outcome
    warn_of_source()


def _unless_error(outcome: Frame | Exception) -> Frame:
    if isinstance(outcome, Frame):
        return outcome
    try:
        raise outcome
    finally:
        del outcome  # or its traceback would hold it in a cycle, and with it the frame's data


def open_source(path: Path, choices: Choices) -> Source:
    path = Path(os.path.expanduser(path))
    with reading(path):
        path.stat()
    topic, sweeps, split, with_cameras = choices
    if sweeps is not None and sweeps not in range(1, _MOST_SWEEPS + 1):
        raise InputError(
            f"'sweeps' is {sweeps!r}, expected a whole number from 1 to {_MOST_SWEEPS}"
        )
    parts = _recording_parts(path)
    if topic is not None and not parts:
        raise InputError(f"{path} is not a recording, so it has no topics")
    if split is not None and not is_data_set(path):
        raise InputError(f"{path} is not a folder of KITTI's or nuScenes', so it has no split")
    chosen = None if split is None else read_split(Path(os.path.expanduser(split)))

    if is_kitti_folder(path):
        return KittiFolder(path, chosen, sweeps)
    if table_folders(path):
        return NuScenesFolder(path, chosen, sweeps)
    if parts:
        require("rosbags", f"reading {path}")
        from onnx_bev.frames._readers.ros.recording import Recording

        return Recording(path, parts, topic, sweeps, with_cameras)
    files = frames_in(path) if os.path.isdir(path) else [path]
    if not files:
        raise no_frames(path)
    return FrameFiles(path, files, sweeps)


def no_frames(folder: Path, also_lacking: str = "") -> InputError:
    inner = [item for item in visible_files(folder) if is_data_set(item) or _is_ros2_bag(item)]
    hint = f". Did you mean {inner[-1]}?" if inner else ""
    return InputError(
        f"{folder} holds {also_lacking}no .bin, .pcd or other sweep, no frame's JSON, "
        f"no recording and no data set{hint}"
    )


def is_data_set(path: Path) -> bool:
    return is_kitti_folder(path) or bool(table_folders(path))


def is_recorded(path: Path) -> bool:
    """Whether a path is a recording or a data set, which can have any number of frames."""
    return is_data_set(path) or bool(_recording_parts(path))


def _is_ros2_bag(path: Path) -> bool:
    return os.path.isfile(path / "metadata.yaml")


def _recording_parts(path: Path) -> list[Path]:
    """The files of a recording. Empty if the path is something else."""
    if not os.path.isdir(path):
        return with_suffix([path], _RECORDINGS)
    files = visible_files(path)
    if _is_ros2_bag(path):
        return with_suffix(files, (*_RECORDINGS, ".zstd"))
    parts = with_suffix(files, _RECORDINGS)
    # Sweeps beside a recording have been taken out of it.
    return [] if parts and frames_in(path) else parts
