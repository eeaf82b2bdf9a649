"""The frames that a path stands for."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from onnx_bev._array_files import reading
from onnx_bev._errors import InputError
from onnx_bev._files import real_path
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._readers.frame_json import is_frame_json, named_files, read_frame_json
from onnx_bev.frames._readers.sweeps import read_sweep


def read_frames(path: str | os.PathLike[str]) -> Iterator[Frame]:
    """Read a sweep, a frame's JSON file, or each of those in a folder.

    Args:
        path: A `.bin`, `.pcd`, `.npy` or `.json` file, or a folder; see docs/cli.md.

    Returns:
        An iterator of `Frame`, in the order of the files' names. It reads one frame at a time.

    Raises:
        InputError: There is no such path, or the folder has no frames. A file that cannot be read
            raises it in its turn, and the iterator can then go on.
    """
    return map(read_frame, frame_files(Path(path)))


def read_frame(path: Path) -> Frame:
    return read_frame_json(path) if _is_json(path) else Frame(read_sweep(path), path=path)


def frame_files(path: Path) -> list[Path]:
    """The file of each frame: `path` itself, or those in it if it is a folder."""
    path = Path(os.path.expanduser(path))
    with reading(path):
        is_folder = stat.S_ISDIR(path.stat().st_mode)
    files = frames_in(path) if is_folder else [path]
    if not files:
        raise InputError(f"{path} holds no .bin, .pcd or .npy sweep, and no frame's JSON")
    return files


def frames_in(folder: Path) -> list[Path]:
    """A folder's frames by name, without the hidden companions that macOS leaves.

    A sweep that a frame's JSON names is a part of that frame. Beside other frames, an `.npy` file
    is taken for something else, such as their labels.
    """
    with reading(folder):
        files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    described = [
        file for file in files if _is_json(file) and file.is_file() and is_frame_json(file)
    ]
    parts = {real_path(part) for file in described for part in named_files(file)}
    sweeps = [file for file in files if _is_sweep(file) and real_path(file) not in parts]
    return sorted(described + sweeps) or [file for file in files if file.suffix.lower() == ".npy"]


def with_named_files(path: Path) -> list[Path]:
    """A file, and if it is a frame's JSON, the sweep and the images that it names."""
    return [path, *named_files(path)] if _is_json(path) else [path]


def is_frame_file(path: Path) -> bool:
    """Whether an input of this name can only be a frame. An `.npy` file may hold any array."""
    return _is_sweep(path) or _is_json(path)


def _is_sweep(path: Path) -> bool:
    return path.suffix.lower() in (".bin", ".pcd")


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"
