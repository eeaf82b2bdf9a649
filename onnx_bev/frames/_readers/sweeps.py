"""A lidar sweep in a file of any format."""

from __future__ import annotations

from pathlib import Path

from onnx_bev._array_files import read_numpy, reading
from onnx_bev._opdef import Array
from onnx_bev.frames._readers.bins import read_bin
from onnx_bev.frames._readers.clouds import read_feather, read_las, read_ply
from onnx_bev.frames._readers.csv_points import read_csv
from onnx_bev.frames._readers.pcd import read_pcd


def _read_npy(path: Path) -> Array:
    array = read_numpy(path, "an .npy file")
    if isinstance(array, dict):
        raise ValueError("it is an .npz file")
    return array


READERS = {
    ".bin": read_bin,
    ".pcd": read_pcd,
    ".npy": _read_npy,
    ".ply": read_ply,
    ".las": read_las,
    ".laz": read_las,
    ".feather": read_feather,
    ".csv": read_csv,
}


def read_sweep(path: Path) -> Array:
    """The points as they are stored, in one of the forms that a `Frame` holds."""
    with reading(path):
        if path.suffix.lower() not in READERS:
            raise ValueError(f"it is not a sweep, which ends in one of {', '.join(READERS)}")
        return READERS[path.suffix.lower()](path)
