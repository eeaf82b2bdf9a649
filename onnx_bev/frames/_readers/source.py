"""What every folder, data set and recording offers: its frames, one at a time."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from onnx_bev.frames._frame import Frame


class Entry(NamedTuple):
    """One frame, which may turn out to be unreadable."""

    name: str
    """What its results are called."""
    title: str
    """What messages call it."""
    load: Callable[[], Frame]


class Source(abc.ABC):
    """`sweeps` is the number that the user wants joined, if they gave one."""

    names: list[str]
    """The name of each frame, in their order."""

    def __init__(self, path: Path, sweeps: int | None) -> None:
        self.path, self.sweeps = path, sweeps
        self._warnings: list[str] = []

    @abc.abstractmethod
    def entries(self) -> Iterator[Entry]:
        """Call it once, and read an entry before taking the next."""

    @abc.abstractmethod
    def files(self) -> Iterable[Path]:
        """The files that no result may replace."""

    def read(self, entry: Entry) -> Frame:
        frame = entry.load()
        frame.sweeps_to_join = self.sweeps
        return frame

    def why_no_poses(self) -> str | None:
        """The reason, if it is plain before reading that a recording's sweeps cannot be joined."""
        return None

    def new_warnings(self) -> Iterator[str]:
        """Each warning once. Reading can add more, from another thread."""
        while self._warnings:
            yield f"{self.path}: {self._warnings.pop(0)}"
