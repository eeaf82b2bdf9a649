"""Lidar sweeps in files."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from onnx_bev._errors import InputError

SUFFIXES = (".bin", ".pcd")
_FIRST_FIELDS = ("x", "y", "z", "intensity")


def is_sweep(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def sweeps_in(folder: Path) -> list[Path]:
    """A folder's sweeps by name, without the hidden companions that macOS leaves."""
    files = (file for file in folder.iterdir() if not file.name.startswith("."))
    return sorted(filter(is_sweep, files))


def read_bin(path: Path, columns: int) -> NDArray[np.float32]:
    """A KITTI or nuScenes `.bin` file: rows of little-endian float32, with no header."""
    size = path.stat().st_size
    if size % (4 * columns):
        raise InputError(
            f"{path} has {size} bytes, which do not divide into rows of {columns} float32 "
            "(KITTI has 4, nuScenes 5)"
        )
    return np.fromfile(path, "<f4").reshape(-1, columns)


def read_pcd(path: Path, columns: int) -> NDArray[np.float32]:
    """The first `columns` of x, y, z, intensity, and a `.pcd` file's other fields in its order."""
    try:
        from pypcd4 import PointCloud
    except ImportError:
        raise InputError(
            f"cannot read {path}: .pcd files need pypcd4, so install onnx-bev with its [pcd] extra"
        ) from None
    cloud = PointCloud.from_path(path)
    named = [name for name in cloud.fields if name[0].isalpha()]  # the others are padding
    first = [name for name in _FIRST_FIELDS if name in named]
    fields = first + [name for name in named if name not in first]
    if fields[:3] != ["x", "y", "z"] or len(fields) < columns:
        raise ValueError(f"its fields are {fields}, but {columns} are needed, with x, y and z")
    points = np.column_stack([np.atleast_1d(cloud.pc_data[name]) for name in fields[:columns]])
    if len(points) != cloud.points:
        raise ValueError(f"it has {len(points)} points, but its header says {cloud.points}")
    return points.astype(np.float32)
