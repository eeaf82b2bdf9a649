"""What `-o` and `--picture` name: a file, or a folder with a file for each sweep."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from onnx_bev._errors import Error

_FILE_SUFFIX = re.compile(r"\.[a-z][a-z0-9]*")
"""A name such as `epoch_0.5` has a dot, but no suffix."""


class Destination(NamedTuple):
    path: Path
    suffix: str
    """That of the format to write."""
    is_folder: bool

    @classmethod
    def parse(cls, flag: str, text: str, suffixes: Sequence[str], for_many: bool) -> Destination:
        """`suffixes` are those that the flag can write, with the default first."""
        path = Path(os.path.expanduser(text))
        if os.path.isdir(path) or text.endswith(("/", os.sep)):
            return cls(path, suffixes[0], is_folder=True)
        if for_many and _FILE_SUFFIX.fullmatch(path.suffix.lower()):
            raise Error(
                f"a folder of sweeps gives a file for each, so {flag} must name a folder, as in "
                f"{flag} {shlex.quote(str(path.with_suffix('')))}"
            )
        suffix = suffixes[0] if for_many else file_suffix(flag, path, suffixes)
        return cls(path, suffix, is_folder=for_many)

    def file_for(self, stem: str) -> Path:
        return self.path / f"{stem}{self.suffix}" if self.is_folder else self.path

    def make_folder(self) -> None:
        try:
            if self.is_folder:
                self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder {self.path}: {error.strerror}") from None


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
