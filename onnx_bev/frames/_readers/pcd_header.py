"""The header of a `.pcd` file, the Point Cloud Library's format."""

from __future__ import annotations

from typing import BinaryIO, NamedTuple

import numpy as np

_LONGEST_LINE = 2**16
_MOST_VALUES = 2**16
_KEYS = {"VERSION", "FIELDS", "COLUMNS", "SIZE", "TYPE", "COUNT"}
_KEYS |= {"WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA"}
_TYPES = {"F2", "F4", "F8", *(f"{kind}{size}" for kind in "IU" for size in "1248")}

_Lines = dict[str, list[str]]


class Field(NamedTuple):
    name: str
    dtype: np.dtype
    values: int
    """How many a point has. ROS leaves padding fields with none."""

    @property
    def size(self) -> int:
        return self.values * self.dtype.itemsize

    @property
    def is_padding(self) -> bool:
        return not self.name[0].isalpha()  # PCL calls it "_", and others number it


class Header(NamedTuple):
    fields: list[Field]
    points: int | None
    """None if the header does not say."""
    encoding: str
    lines: int


def read_header(stream: BinaryIO) -> Header:
    """Read up to the first byte of the points. Raises a ValueError that says what is wrong."""
    lines: _Lines = {}
    count = 0
    while "DATA" not in lines:
        line = stream.readline(_LONGEST_LINE)
        count += 1
        if not line:
            raise ValueError("its header has no DATA line (lines must end in LF or CRLF)")
        words = line.decode("utf-8-sig", "replace").partition("#")[0].split()
        if not words:
            continue
        if words[0].upper() not in _KEYS:
            raise ValueError(
                f"line {count} starts with {words[0][:20]!r}, which no .pcd header has"
            )
        lines[words[0].upper()] = words[1:]
    return Header(_fields(lines), _points(lines), " ".join(lines["DATA"]).lower(), count)


def _fields(lines: _Lines) -> list[Field]:
    names = lines.get("FIELDS") or lines.get("COLUMNS")  # the second is the format's older word
    if not names:
        raise ValueError("its header has no FIELDS line")

    def per_field(key: str, default: str) -> list[str]:
        words = lines.get(key, [default] * len(names))
        if len(words) != len(names):
            raise ValueError(f"its header has {len(names)} FIELDS, but {len(words)} in {key}")
        return words

    dtypes = map(_dtype, per_field("TYPE", "F"), per_field("SIZE", "4"))
    counts = [_whole_number("COUNT", word) for word in per_field("COUNT", "1")]
    if not 0 < sum(counts) <= _MOST_VALUES:
        raise ValueError(f"its COUNT gives a point {sum(counts)} values, not 1 to {_MOST_VALUES}")
    return list(map(Field, names, dtypes, counts))


def _dtype(kind: str, size: str) -> np.dtype:
    if kind.upper() + size not in _TYPES:
        raise ValueError(f"its header has TYPE {kind} with SIZE {size}, which is no type of number")
    return np.dtype(f"<{kind.lower()}{size}")


def _points(lines: _Lines) -> int | None:
    def number(key: str) -> int:
        return _whole_number(key, " ".join(lines[key]))

    if "POINTS" in lines:
        return number("POINTS")
    if "WIDTH" in lines:
        return number("WIDTH") * (number("HEIGHT") if "HEIGHT" in lines else 1)
    return None


def _whole_number(key: str, word: str) -> int:
    if not word.isdecimal():
        raise ValueError(f"its header has {key} {word!r}, which is not a whole number")
    return int(word)
