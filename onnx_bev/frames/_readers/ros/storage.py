"""A recording's messages, from files that may be cut short or damaged."""

from __future__ import annotations

import os
import re
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from rosbags import rosbag1, rosbag2

from onnx_bev._array_files import reading
from onnx_bev._errors import InputError
from onnx_bev.frames._readers.ros.scanning import Message, is_whole_ros1_mcap, kind_of, scan

_Counts = Counter[tuple[str, str]]
"""The number of messages, by topic and kind."""


class Storage:
    """One file, a ROS 2 bag's folder, or a folder with the parts of one recording.

    Args:
        path: The file or the folder.
        files: The files that hold messages.
        warn: Hears of a file that is cut short or damaged.
    """

    def __init__(self, path: Path, files: Sequence[Path], warn: Callable[[str], None]) -> None:
        files = sorted(files, key=_natural_order)
        is_described = os.path.isfile(path / "metadata.yaml")
        # Only metadata.yaml says whether a ROS 2 bag is compressed, so it is tried first.
        whole = _Part(path, files, warn) if is_described else None
        self._parts = [whole] if whole else [_Part(file, [file], warn) for file in files]
        if os.path.isdir(path) and not is_described and files[0].suffix.lower() != ".bag":
            warn("it has no metadata.yaml, so its recording may have been cut short")

        counts: _Counts = sum((part.counts for part in self._parts), Counter())
        self.kinds = dict(sorted(counts))
        """The kind of each topic that has messages."""
        self.counts = {topic: count for (topic, _), count in counts.items()}

    def topics_of(self, *kinds: str) -> list[str]:
        return [topic for topic, kind in self.kinds.items() if kind in kinds]

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        for part in self._parts:
            yield from part.messages(topics)


def _natural_order(file: Path) -> list[str]:
    """So that drive_10.mcap follows drive_9.mcap."""
    return [part.zfill(20) for part in re.split(r"(\d+)", file.name)]


class _Part:
    """What `rosbags` opens as one. Where it fails, the files are scanned."""

    def __init__(self, path: Path, files: Sequence[Path], warn: Callable[[str], None]) -> None:
        self._files, self._warn, self._name = files, warn, path.name
        self._is_ros1 = path.is_file() and path.suffix.lower() == ".bag"
        self._reader: rosbag1.Reader | rosbag2.Reader | None = None
        self.counts: _Counts = Counter()
        try:
            reader = rosbag1.Reader(path) if self._is_ros1 else rosbag2.Reader(path)
            reader.open()
        except Exception as error:  # damage can make rosbags fail in any way
            self.counts.update((message.topic, message.kind) for message in self._scan())
            if not self.counts:
                raise InputError(f"cannot read {path}, nor any message in it: {error}") from None
            if not is_whole_ros1_mcap(path):
                self._warn_of("may be cut short, so it was read as far as it goes", error)
            return
        weakref.finalize(self, reader.close)
        self._reader = reader
        for connection in reader.connections:
            self.counts[connection.topic, kind_of(connection.msgtype)] += connection.msgcount

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        reached = -1
        if self._reader:
            connections = [item for item in self._reader.connections if item.topic in topics]
            try:
                # With no connections, rosbags would give every message.
                for item, reached, data in (
                    self._reader.messages(connections) if connections else ()
                ):
                    yield Message(item.topic, kind_of(item.msgtype), reached, data, self._is_ros1)
                return
            except Exception as error:
                self._warn_of("is damaged, so some of its frames may be missing", error)
        for message in self._scan():
            if message.topic in topics and message.recorded > reached:
                yield message

    def _scan(self) -> Iterator[Message]:
        for file in self._files:
            with reading(file):
                yield from scan(file)

    def _warn_of(self, problem: str, error: Exception) -> None:
        self._warn(f"{self._name} {problem} ({str(error).rstrip('.') or type(error).__name__})")
