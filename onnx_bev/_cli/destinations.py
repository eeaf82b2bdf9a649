"""What `-o` and `--picture` name: a file, or a folder with a file for each frame."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from onnx_bev._errors import Error

SUFFIXES = {"npz": ".npz", "json": ".json", "rrd": ".rrd", "kitti": ".txt", "nuscenes": ".json"}
"""For each format of `-o`."""
PICTURE = "png"
_ALL_FRAMES_IN_ONE_FILE = ("rrd", "nuscenes")
_FILE_SUFFIX = re.compile(r"\.[a-z][a-z0-9]*")
"""A name such as `epoch_0.5` has a dot, but no suffix."""


class Destination(NamedTuple):
    path: Path
    format: str
    is_folder: bool

    @classmethod
    def parse(cls, flag: str, text: str, formats: Sequence[str], for_many: bool) -> Destination:
        """`formats` are those that the flag can write, with the default first."""
        path = Path(os.path.expanduser(text))
        by_suffix = {_suffix(name): name for name in formats}
        names_folder = os.path.isdir(path) or text.endswith(("/", os.sep))
        chosen = formats[0] if names_folder else by_suffix.get(path.suffix.lower(), formats[0])
        if chosen in _ALL_FRAMES_IN_ONE_FILE and names_folder:
            raise Error(
                f"--format {chosen} writes one file for all frames, so {flag} must name a file, as "
                f"in {flag} {shlex.quote(str(path / f'results{_suffix(chosen)}'))}"
            )
        if names_folder:
            return cls(path, chosen, is_folder=True)
        if not for_many or chosen in _ALL_FRAMES_IN_ONE_FILE:
            return cls(path, by_suffix[file_suffix(flag, path, list(by_suffix))], is_folder=False)
        if _FILE_SUFFIX.fullmatch(path.suffix.lower()):
            raise Error(
                f"each frame gives a file, so {flag} must name a folder, as in "
                f"{flag} {shlex.quote(str(path.with_suffix('')))}"
            )
        return cls(path, chosen, is_folder=True)

    def file_for(self, name: str) -> Path:
        return self.path / f"{name}{_suffix(self.format)}" if self.is_folder else self.path

    def files_for(self, names: Sequence[str]) -> list[Path]:
        return list(dict.fromkeys(map(self.file_for, names)))

    def make_folder(self) -> None:
        if not self.is_folder and not os.path.exists(self.path.parent):
            raise Error(f"cannot write {self.path}: there is no folder {self.path.parent}")
        try:
            if self.is_folder:
                self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder {self.path}: {error.strerror}") from None


def _suffix(format_name: str) -> str:
    return SUFFIXES.get(format_name, f".{format_name}")


def file_suffix(flag: str, path: Path, suffixes: Sequence[str]) -> str:
    """The suffix of the format that a name asks for. A name without one gets the first."""
    suffix = path.suffix.lower()
    if suffix in suffixes:
        return suffix
    if _FILE_SUFFIX.fullmatch(suffix):
        raise Error(
            f"cannot write {path}: {flag} writes {' or '.join(suffixes)}, as in "
            f"{flag} {shlex.quote(str(path.with_suffix(suffixes[0])))}"
        )
    return suffixes[0]
