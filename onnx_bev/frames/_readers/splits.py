"""A text file that lists a part of a data set, as KITTI's `ImageSets/val.txt` does."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from onnx_bev._array_files import reading
from onnx_bev._errors import InputError


class Split(NamedTuple):
    path: Path
    names: list[str]
    """Sorted, and each only once."""

    def require_in(self, present: Collection[str], place: Path) -> None:
        if absent := sorted(set(self.names) - set(present)):
            raise InputError(
                f"{place} lacks {len(absent)} of the {len(self.names)} names that {self.path} "
                f"lists, such as {absent[0][:60]!r}"
            )


def read_split(path: Path) -> Split:
    with reading(path):
        names = sorted(set(path.read_text("utf-8-sig").split()))
        if not names:
            raise ValueError("it lists nothing")
    return Split(path, names)
