"""Frames that are files of their own: sweeps, and JSON files that describe a frame."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx_bev._array_files import reading
from onnx_bev._errors import InputError
from onnx_bev._files import real_path
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._readers.frame_json import is_frame_json, named_files, read_frame_json
from onnx_bev.frames._readers.history import History
from onnx_bev.frames._readers.source import Entry, Source
from onnx_bev.frames._readers.sweeps import READERS, read_sweep

_ONLY_SWEEPS = (".bin", ".pcd")
_MAYBE_SWEEPS = ((".npy",), (".ply", ".las", ".laz", ".feather"), (".csv",))
"""Such files also hold labels, maps and poses. So a folder's frames are those of the first kind
that it has."""


class FrameFiles(Source):
    def __init__(self, path: Path, files: Sequence[Path], sweeps: int | None) -> None:
        super().__init__(path, sweeps)
        self._files = files
        self.names = [file.stem for file in files]

    def entries(self) -> Iterator[Entry]:
        history = History(self.sweeps)
        for file in self._files:
            yield Entry(file.stem, file.name, functools.partial(self._read, file, history))

    def _read(self, file: Path, history: History) -> Frame:
        if file != self.path and not os.path.isfile(file):  # opening a pipe would wait for ever
            raise InputError(f"cannot read {file}: it is not a regular file")
        frame = read_frame(file)
        if len(self._files) > 1 and frame.time is not None and frame.pose is not None:
            history.add(frame)
        return frame

    def files(self) -> Iterator[Path]:
        return (part for file in self._files for part in with_named_files(file))


def read_frame(path: Path) -> Frame:
    return read_frame_json(path) if _is_json(path) else Frame(read_sweep(path), path=path)


def visible_files(folder: Path) -> list[Path]:
    """What a folder holds, by name, without the hidden companions that macOS leaves."""
    with reading(folder):
        return sorted(file for file in folder.iterdir() if not file.name.startswith("."))


def frames_in(folder: Path) -> list[Path]:
    """A folder's frames by name. A sweep that a frame's JSON names is a part of that frame."""
    files = visible_files(folder)
    described = [
        file for file in files if _is_json(file) and file.is_file() and is_frame_json(file)
    ]
    parts = {real_path(part) for file in described for part in named_files(file)}
    sweeps = [file for file in with_suffix(files, _ONLY_SWEEPS) if real_path(file) not in parts]
    others = (with_suffix(files, suffixes) for suffixes in _MAYBE_SWEEPS)
    return sorted(described + sweeps) or next(filter(None, others), [])


def with_suffix(files: Sequence[Path], suffixes: Sequence[str]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def with_named_files(path: Path) -> list[Path]:
    """A file, and if it is a frame's JSON, the sweep and the images that it names."""
    return [path, *named_files(path)] if _is_json(path) else [path]


def is_frame_file(path: Path) -> bool:
    """Whether an input of this name can only be a frame. An `.npy` file may hold any array."""
    return _is_json(path) or path.suffix.lower() in READERS.keys() - {".npy"}


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"
