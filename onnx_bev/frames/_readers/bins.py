"""KITTI's and nuScenes' `.bin` sweeps: rows of little-endian floats, with no header."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array

_OTHER_FORMATS = {b"\x93NUMPY": ".npy", b"# .PCD": ".pcd"}
_LEAST_ZEROS = 16


def read_bin(path: Path) -> Array:
    """The values, in one axis: float32, or float64 if the file is plainly that."""
    data = np.fromfile(path, np.uint8)
    if suffix := _OTHER_FORMATS.get(data[:6].tobytes()):
        raise InputError(f"{path} holds a {suffix} file; give it that ending")
    dtype = np.dtype("<f8" if _is_float64(data) else "<f4")
    if len(data) % dtype.itemsize:
        raise InputError(f"{path} is cut short: its {len(data)} bytes do not divide into float32")
    return data.view(dtype)


def _is_float64(data: Array) -> bool:
    """Whether the bytes are measurements as float64, and nonsense as float32.

    Read as float32, the last digits of each float64 become a number of their own. More than half
    of those have an absurd exponent, unless the values are so round that all of them are zero.
    """
    if len(data) % 8 or not data.any() or _is_beyond(data.view("<f8"), 1e30).any():
        return False
    last_digits = data.view("<f4")[::2]
    if not last_digits.view("<u4").any():
        return len(last_digits) >= _LEAST_ZEROS
    return 3 * _is_beyond(last_digits, 1e15).sum() > np.count_nonzero(last_digits)


def _is_beyond(values: Array, limit: float) -> Array:
    """Which are finite and not zero, but above `limit` or below its inverse in size."""
    sizes = np.abs(values)
    return np.isfinite(sizes) & (sizes > 0) & ((sizes > limit) | (sizes < 1 / limit))
