"""Lidar sweeps in files, as the points that a model takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnx_bev._array_files import read_numpy, reading
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev.frames._points.fields import USUAL_NAMES, Term, choose_terms, evaluate, spelt_as_in
from onnx_bev.frames._readers.bins import read_bin
from onnx_bev.frames._readers.pcd import read_pcd

SUFFIXES = (".bin", ".pcd")
"""Those that only a sweep has. An `.npy` file may hold any input."""


class Sweep(NamedTuple):
    points: Array
    """float32 `[N, C]`."""
    notes: list[str]
    """Lines for the user on how the file was read. They do not name it."""


def is_sweep(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def sweeps_in(folder: Path) -> list[Path]:
    """A folder's sweeps by name, without the hidden companions that macOS leaves.

    Beside `.bin` or `.pcd` files, an `.npy` file is taken for something else, such as their labels.
    """
    with reading(folder):
        files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    arrays = [file for file in files if file.suffix.lower() == ".npy"]
    return list(filter(is_sweep, files)) or arrays


def read_sweep(
    path: Path,
    wanted: int,
    *,
    columns: int | None = None,
    fields: Sequence[Term] | None = None,
    names: Sequence[str] = (),
    keep_missing: bool = False,
) -> Sweep:
    """Read a `.bin`, `.pcd` or `.npy` sweep.

    Args:
        path: The file.
        wanted: The model's number of columns.
        columns: The value of `--columns`.
        fields: The value of `--fields`.
        names: The model's name for each column, if it has them.
        keep_missing: Keep the points whose x, y or z is not finite, as where a beam hit nothing.

    Raises:
        InputError: The file cannot give such points. The message names it.
    """
    notes: list[str] = []
    # A NaN or an overflow is in the user's data, and is no reason for NumPy to print our source.
    with reading(path), np.errstate(all="ignore"):
        if fields and len(fields) != wanted:
            raise ValueError(f"--fields gives {len(fields)} columns, but the model takes {wanted}")
        content = _read(path, wanted, columns, bool(fields), notes)
        if fields:
            named = content if isinstance(content, Mapping) else _by_usual_names(content)
            points = _take(spelt_as_in(named, fields), named, notes)
        elif isinstance(content, Mapping):
            points = _take(choose_terms(content, wanted, names, notes), content, notes)
        else:
            points = _first_columns(content, wanted, columns)

    is_there = np.isfinite(points[:, :3]).all(axis=1)
    if not is_there.all():
        notes.append(f"{'kept' if keep_missing else 'left out'} the points with no finite position")
    return Sweep(points if keep_missing else points[is_there], notes)


def _read(
    path: Path, wanted: int, columns: int | None, has_fields: bool, notes: list[str]
) -> Array | dict[str, Array]:
    """A file's rows, or its columns by name if it has names."""
    suffix = path.suffix.lower()
    if suffix == ".pcd":
        return read_pcd(path, notes)
    if suffix == ".npy":
        return _read_npy(path)
    if suffix != ".bin":
        raise ValueError("it is not a .bin, .pcd or .npy sweep")

    if columns is None and path.name.lower().endswith(".pcd.bin"):
        columns = 5  # nuScenes' five columns often divide by four too, and would give nonsense
        if wanted != columns and not has_fields:
            raise ValueError(
                f"its name marks a nuScenes sweep of 5 columns, but the model takes {wanted}; "
                "pass --columns with the file's count to keep its first columns"
            )
    rows = read_bin(path, columns or wanted)
    if has_fields and columns is None:  # a user who fills a column may think that it is not read
        notes.append(f"read it as {wanted} columns; pass --columns if it has another number")
    if rows.dtype == np.float64:
        notes.append("read it as float64, since its numbers make no sense as float32")
    return rows


def _read_npy(path: Path) -> Array | dict[str, Array]:
    array = read_numpy(path, "an .npy file")
    if isinstance(array, dict):
        raise ValueError("it is an .npz file")
    if array.dtype.names:  # as ROS's point clouds become in NumPy
        numbers = [name for name in array.dtype.names if array.dtype[name].kind in "iuf"]
        return {name: array[name].ravel() for name in numbers}
    if array.dtype.kind not in "iuf" or array.ndim < 2 or set(array.shape[:-2]) - {1}:
        raise ValueError(f"it holds {array.dtype} {show(array.shape)}, not rows of numbers")
    return array.reshape(array.shape[-2:])


def _by_usual_names(rows: Array) -> dict[str, Array]:
    """What `--fields` calls the columns of a file without names."""
    return {
        USUAL_NAMES[place] if place < len(USUAL_NAMES) else f"column{place + 1}": column
        for place, column in enumerate(rows.T)
    }


def _take(terms: Sequence[Term], columns: Mapping[str, Array], notes: list[str]) -> Array:
    notes.append(f"took the fields {', '.join(map(str, terms))}")
    return evaluate(terms, columns)


def _first_columns(rows: Array, wanted: int, columns: int | None) -> Array:
    """Extra columns are dropped only if `--columns` has told of them."""
    found = rows.shape[1]
    if found < wanted:
        raise ValueError(
            f"it has {found} columns, but the model takes {wanted}; fill the others with --fields"
        )
    if found not in (wanted, columns):
        raise ValueError(
            f"it has {found} columns, but the model takes {wanted}; "
            f"pass --columns {found} to keep the first ones, or choose with --fields"
        )
    return np.ascontiguousarray(rows[:, :wanted], np.float32)
