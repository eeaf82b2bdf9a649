"""The points of a `.pcd` file. Nothing is allocated on the header's word alone."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev.frames._readers.pcd_header import Field, Header, read_header

_Blocks = list[tuple[Field, Array]]
"""Each field with its `[points, values]`."""
_SIZES = struct.Struct("<II")


def read_pcd(path: Path) -> Array:
    """A structured array of a file's fields, in its order and without padding."""
    with path.open("rb") as stream:
        header = read_header(stream)
        data = stream.read()
    if header.encoding == "ascii":
        blocks = _from_text(header, data)
    elif header.encoding == "binary":
        blocks = _from_rows(header, data)
    elif header.encoding == "binary_compressed":
        blocks = _from_compressed(header, data)
    else:
        raise ValueError(f"its DATA is {header.encoding!r}, not ascii, binary or binary_compressed")

    columns: dict[str, Array] = {}
    for name, column in _columns(blocks):
        if name in columns:
            raise ValueError(f"it has two fields called {name!r}")
        columns[name] = column
    if not columns:
        raise ValueError("it has no fields but padding")
    points = np.empty(len(blocks[0][1]), [(name, item.dtype) for name, item in columns.items()])
    for name, column in columns.items():
        points[name] = column
    return points


def _columns(blocks: _Blocks) -> Iterator[tuple[str, Array]]:
    for field, block in blocks:
        if not field.is_padding:
            for number, column in enumerate(block.T):
                yield field.name if field.values == 1 else f"{field.name}_{number}", column


def _without_padding(fields: list[Field]) -> list[Field]:
    """Only the binary encoding needs padding. In the others, some writers list it and omit it."""
    return [field for field in fields if not field.is_padding]


def _row_size(fields: list[Field]) -> int:
    return sum(field.size for field in fields)


def _from_text(header: Header, data: bytes) -> _Blocks:
    lines = enumerate(data.decode("utf-8", "replace").splitlines(), header.lines + 1)
    rows = {number: words for number, line in lines if (words := line.partition("#")[0].split())}
    if header.points not in (None, len(rows)):
        raise ValueError(f"it has {len(rows)} points, but its header says {header.points}")

    fields = _without_padding(header.fields)
    if len(next(iter(rows.values()), ())) != sum(field.values for field in fields):
        fields = header.fields
    ends = np.cumsum([field.values for field in fields])
    numbers = [_numbers(number, words, ends[-1]) for number, words in rows.items()]
    table = np.reshape(numbers, (len(rows), ends[-1]))
    return list(zip(fields, np.split(table, ends[:-1], axis=1), strict=True))


def _numbers(line: int, words: list[str], expected: int) -> list[float]:
    if len(words) != expected:
        raise ValueError(f"line {line} has {len(words)} values, but the header gives {expected}")
    try:
        return [float(word) for word in words]
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from None


def _from_rows(header: Header, data: bytes) -> _Blocks:
    row_size = _row_size(header.fields)
    held = len(data) // row_size
    points = held if header.points is None else header.points
    if points > held:
        raise ValueError(f"it has {held} points, but its header says {points}")
    rest = data[points * row_size :]
    if rest.strip(b"\0\r\n"):  # PCL may fill the file's last page with zeros
        raise ValueError(
            f"{len(rest)} more bytes follow the {points} points that its header gives, so its "
            "POINTS or its SIZE is wrong"
        )

    layout = np.dtype([("", field.dtype, (field.values,)) for field in header.fields])
    rows = np.frombuffer(data, layout, points)
    return [
        (field, rows[name]) for field, name in zip(header.fields, layout.names or (), strict=True)
    ]


def _from_compressed(header: Header, data: bytes) -> _Blocks:
    """Unpacked, the file has the first field of every point, then the second, and so on."""
    from onnx_bev.frames._readers import lzf  # it imports numba, which is slow

    if header.points == 0:  # writers differ in what follows the header then
        return _from_rows(header, b"")
    if len(data) < _SIZES.size:
        raise ValueError("it ends before its compressed points")
    packed_size, size = _SIZES.unpack_from(data)
    packed = data[_SIZES.size :][:packed_size]
    if len(packed) < packed_size:
        raise ValueError(f"it has only {len(packed)} of its {packed_size} compressed bytes")

    fields = header.fields
    points = size // _row_size(fields) if header.points is None else header.points
    if size != points * _row_size(fields):
        fields = _without_padding(fields)
    if size != points * _row_size(fields):
        raise ValueError(f"it unpacks to {size} bytes, which are not its header's {points} points")

    unpacked, start, blocks = lzf.decompress(packed, size), 0, []
    for field in fields:
        values = np.frombuffer(unpacked, field.dtype, points * field.values, start)
        blocks.append((field, values.reshape(points, field.values)))
        start += values.nbytes
    return blocks
