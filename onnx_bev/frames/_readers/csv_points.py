"""A sweep as a table of text, with or without a line that names its columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev.frames._extras import require
from onnx_bev.frames._readers.clouds import named_points

_DELIMITERS = ("\t", ";", ",")
"""Beside one of the first two, a comma is a decimal mark. With none of them, spaces part values."""
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_CELL_BREAK = re.compile(r"""[\s,;"]+""")
_UNIT = re.compile(r"[(\[].*[)\]]")
_LEAST_COLUMNS = 3
_LEAST_INDEXED_ROWS = 16
"""A few points that were typed in may well lie at x = 0, 1, 2."""


def read_csv(path: Path) -> Array:
    """A structured array if the columns have names, and else rows."""
    require("pyarrow", f"reading {path}")
    lines = [line for line in path.read_text("utf-8-sig").splitlines() if _cells(line)]
    if len(lines) > 1 and _is_a_header_of_numbers(*lines[:2]):
        lines.pop(0)
    header, rows = _header_and_rows(lines)
    if not header and not rows:
        raise ValueError("it has no line of three or more values")

    table = _parse([*header, *rows], has_names=bool(header))
    names = [_UNIT.sub("", name) for name in table.column_names]
    columns = [_numbers(*pair) for pair in zip(names, table.columns, strict=True)]
    if header:
        return named_points(zip(names, columns, strict=True))
    if table.columns[-1].null_count == len(table):  # each line ends in a delimiter
        columns.pop()
    for number, column in enumerate(columns, 1):
        if column.dtype == object:
            raise ValueError(f"its column {number} has no numbers; put a line of names above it")
    return np.column_stack(columns[1:] if _numbers_the_rows(columns) else columns)


def _is_a_header_of_numbers(line: str, next_line: str) -> bool:
    """pandas calls an array's columns 0, 1, 2 and so on, and writes its values as 0.0, 1.0, 2.0."""
    cells, values = _cells(line), _cells(next_line)
    counts_up = len(cells) >= _LEAST_COLUMNS and cells == list(map(str, range(len(cells))))
    return counts_up and not any(value.isdecimal() for value in values[1:])


def _numbers_the_rows(columns: Sequence[Array]) -> bool:
    """Whether the first column is the index that pandas writes, from 0, or R, from 1."""
    first = columns[0]
    has_room = len(columns) > _LEAST_COLUMNS and len(first) >= _LEAST_INDEXED_ROWS
    return (
        has_room and first.dtype.kind == "i" and first[0] in (0, 1) and (np.diff(first) == 1).all()
    )


def _cells(line: str) -> list[str]:
    return [cell for cell in _CELL_BREAK.split(line) if cell]


def _header_and_rows(lines: Sequence[str]) -> tuple[list[str], list[str]]:
    """The one line of names or none, and the lines of points.

    Titles, a count or a line of units may stand above the points too. So the names are those of
    the last line that has x, y and z, or else of the last that has three cells.
    """
    start = next((place for place, line in enumerate(lines) if _is_row(line)), len(lines))
    above = [line for line in lines[:start] if len(_cells(line)) >= _LEAST_COLUMNS]
    with_axes = [line for line in above if {*"xyz"} <= {*re.findall(r"\w+", line.lower())}]
    return (with_axes or above)[-1:], list(lines[start:])


def _is_row(line: str) -> bool:
    cells = _cells(line)
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return numbers >= 2 and 2 * numbers >= len(cells) and not line.startswith("# ")


def _parse(lines: Sequence[str], has_names: bool) -> Any:
    from pyarrow import BufferOutputStream, csv

    first_row = lines[min(has_names, len(lines) - 1)]
    delimiter = next((mark for mark in _DELIMITERS if mark in first_row), " ")
    if delimiter == " ":
        lines = [" ".join(line.lstrip("#/").split()) for line in lines]
    has_decimal_commas = delimiter != "," and any("," in line for line in lines[has_names:])
    # Arrow's threads can abort the process at its exit if they hold an object of Python's.
    text = BufferOutputStream()
    text.write("\n".join([*lines, ""]).encode())
    return csv.read_csv(
        text.getvalue(),
        csv.ReadOptions(autogenerate_column_names=not has_names),
        csv.ParseOptions(delimiter=delimiter),
        csv.ConvertOptions(decimal_point="," if has_decimal_commas else "."),
    )


def _numbers(name: str, column: Any) -> Array:
    """An empty cell is NaN. A column of text stays text, unless most of its cells are numbers."""
    values: Array = column.to_numpy()
    if values.dtype != object:
        return values
    if not len(values):
        return np.empty(0)
    wrong = [cell for cell in values if not _NUMBER.fullmatch(str(cell).strip())]
    if 2 * len(wrong) <= len(values):
        cause = f"holds {wrong[0]!r:.40}" if wrong else "mixes decimal points and commas"
        raise ValueError(f"its column {name!r} is not all numbers: it {cause}")
    return values
