"""Files that both the commands and the demo handle: atomic writes, and lidar sweeps."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from onnx_bev._errors import Error, InputError


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a path in a scratch folder; on success, move what was written there next to `path`.

    The file itself moves last, so it never refers to a companion that is not yet in place.
    """
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise Error(f"cannot write {path}: it is not a regular file")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".onnx-bev-") as folder:
            yield Path(folder, path.name)
            for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name):
                os.replace(file, path.with_name(file.name))
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


def read_sweep(path: Path, columns: int) -> NDArray[np.float32]:
    """A KITTI or nuScenes `.bin` file: rows of little-endian float32, with no header."""
    size = path.stat().st_size
    if size % (4 * columns):
        raise InputError(
            f"{path} has {size} bytes, which do not divide into rows of {columns} float32 (KITTI has 4, nuScenes 5)"
        )
    return np.fromfile(path, "<f4").reshape(-1, columns)
