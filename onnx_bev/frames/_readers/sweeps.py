"""A lidar sweep in a file of any format."""

from __future__ import annotations

from pathlib import Path

from onnx_bev._array_files import read_numpy, reading
from onnx_bev._opdef import Array
from onnx_bev.frames._readers.bins import read_bin
from onnx_bev.frames._readers.pcd import read_pcd


def _read_npy(path: Path) -> Array:
    array = read_numpy(path, "an .npy file")
    if isinstance(array, dict):
        raise ValueError("it is an .npz file")
    return array


READERS = {".bin": read_bin, ".pcd": read_pcd, ".npy": _read_npy}


def read_sweep(path: Path) -> Array:
    """The points as they are stored, in one of the forms that a `Frame` holds."""
    with reading(path):
        if path.suffix.lower() not in READERS:
            raise ValueError("it is not a .bin, .pcd or .npy sweep")
        return READERS[path.suffix.lower()](path)
