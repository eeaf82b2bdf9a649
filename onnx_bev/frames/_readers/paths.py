"""The frames that a path stands for."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from onnx_bev._array_files import reading
from onnx_bev._errors import InputError
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._readers.sweeps import read_sweep


def is_frame_file(path: Path) -> bool:
    """Whether only a frame has such a name. An `.npy` file may hold any array."""
    return path.suffix.lower() in (".bin", ".pcd")


def frames_in(folder: Path) -> list[Path]:
    """A folder's sweeps by name, without the hidden companions that macOS leaves.

    Beside `.bin` or `.pcd` files, an `.npy` file is taken for something else, such as their labels.
    """
    with reading(folder):
        files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    arrays = [file for file in files if file.suffix.lower() == ".npy"]
    return list(filter(is_frame_file, files)) or arrays


def frame_files(path: Path) -> list[Path]:
    """The file of each frame: `path` itself, or those in it if it is a folder."""
    path = Path(os.path.expanduser(path))
    with reading(path):
        is_folder = stat.S_ISDIR(path.stat().st_mode)
    files = frames_in(path) if is_folder else [path]
    if not files:
        raise InputError(f"{path} holds no .bin, .pcd or .npy sweep")
    return files


def read_frame(path: Path) -> Frame:
    return Frame(read_sweep(path), path=path)
