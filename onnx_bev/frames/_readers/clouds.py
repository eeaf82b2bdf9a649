"""Sweeps in the formats that other libraries read: `.ply`, `.las`, `.laz` and `.feather`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev.frames._extras import require

_LAS_CHUNK = 10**6
"""Points are read in chunks, so that nothing large is allocated on the header's word alone."""


def named_points(columns: Iterable[tuple[str, Array]]) -> Array:
    """A structured array of the columns that hold a number for each point.

    A name becomes one that `fields` can take, so "Laser ID" is Laser_ID.
    """
    kept: dict[str, Array] = {}
    for name, column in columns:
        plain = re.sub(r"\W+", "_", name).strip("_")
        if plain in kept:
            raise ValueError(f"it has two fields called {plain!r}")
        if plain and column.ndim == 1 and column.dtype.kind in "iuf":
            kept[plain] = column
    if not kept:
        raise ValueError("it has no field of numbers")
    layout = np.dtype([(name, column.dtype) for name, column in kept.items()])
    return np.rec.fromarrays(list(kept.values()), layout).view(layout, np.ndarray)


def read_ply(path: Path) -> Array:
    require("trimesh", f"reading {path}")
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as stream:
        try:
            elements = load_ply(stream, skip_materials=True)["metadata"]["_ply_raw"]
        except LookupError:
            raise ValueError(
                "it is cut short, lacks x, y or z, or has lines that do not end in LF or CRLF"
            ) from None
    if "vertex" not in elements:
        raise ValueError("it has no vertices")
    vertices = elements["vertex"]
    count, names = vertices["length"], list(vertices["properties"])
    if count == 0:
        return named_points((name, np.empty(0)) for name in names)
    # trimesh gives a column of a text file as [n, 1], and takes as many lines as there are.
    columns = [np.ravel(vertices["data"][name]) for name in names]
    if any(len(column) != count or column.dtype == object for column in columns):
        raise ValueError(f"it does not hold the {count} whole points that its header gives")
    return named_points(zip(names, columns, strict=True))


def read_las(path: Path) -> Array:
    require("laspy", f"reading {path}")
    import laspy

    def named(records: Any) -> Array:
        """X, Y and Z are the stored integers, and x, y and z the metres."""
        others = [name for name in records.point_format.dimension_names if name not in "XYZ"]
        return named_points((name, np.array(records[name])) for name in [*"xyz", *others])

    with laspy.open(path) as file:
        none = laspy.ScaleAwarePointRecord.zeros(0, header=file.header)
        points = np.concatenate([named(part) for part in (none, *file.chunk_iterator(_LAS_CHUNK))])
        if len(points) != file.header.point_count:
            raise ValueError(
                f"it has {len(points)} points, but its header says {file.header.point_count}"
            )
    return points


def read_feather(path: Path) -> Array:
    require("pyarrow", f"reading {path}")
    from pyarrow import OSFile, ipc

    # Arrow's threads can abort the process at its exit if they hold a file of Python's.
    with OSFile(str(path)) as stream:
        table = ipc.open_file(stream).read_all()
    columns = (column.to_numpy() for column in table.columns)
    return named_points(zip(table.column_names, columns, strict=True))
