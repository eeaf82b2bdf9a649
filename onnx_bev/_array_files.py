"""Arrays in files: NumPy's formats, and ONNX's test data."""

from __future__ import annotations

import contextlib
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx

from onnx_bev._errors import Error, InputError
from onnx_bev._files import staged
from onnx_bev._opdef import Array

_NUMPY_MAGIC = (b"\x93NUMPY", b"PK")
WRITER = "onnx-bev"
"""Our results carry this name, so that they can be told from a user's own files."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure into an error that names the file."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # NumPy, zipfile, zlib and protobuf share no base class
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())[:300]
        raise InputError(f"cannot read {path}: {cause}") from None


def read_numpy(path: Path, formats: str) -> Array | dict[str, Array]:
    """A file's one unnamed array, or its arrays by name. `formats` is what the caller reads."""
    with path.open("rb") as stream:
        if not stream.peek(6).startswith(_NUMPY_MAGIC):
            raise ValueError(f"it is not {formats}")
        if not stream.peek(2).startswith(b"PK"):
            _check_size(stream, path.stat().st_size)
        content = np.load(stream, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        if content.files == ["arr_0"]:  # from np.savez(file, array)
            return content["arr_0"]
        return {name: np.asarray(content[name]) for name in content.files}


def _check_size(stream: BinaryIO, file_size: int) -> None:
    """NumPy allocates what an `.npy` file's header promises before it reads any of it."""
    npy = np.lib.format
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    promised, held = math.prod(shape) * dtype.itemsize, file_size - stream.tell()
    if promised > held and not dtype.hasobject:  # those are pickled, which NumPy refuses itself
        raise ValueError(f"it has {held} bytes of data, but its header says {promised}")
    stream.seek(0)


def test_data_files(folder: Path, kind: str) -> list[Path]:
    """The "input" or "output" files of an ONNX test-data set, or of the folder above it."""
    pattern = f"{kind}_*.pb"
    return sorted(folder.glob(pattern)) or sorted(folder.glob(f"test_data_set_0/{pattern}"))


def read_test_data(files: Sequence[Path], names: Sequence[str]) -> dict[str, Array]:
    """Tensors by name. One without a name takes the one of `names` that has its file's number."""
    by_number = {str(number): name for number, name in enumerate(names)}
    arrays = {}
    for file in files:
        tensor = onnx.load_tensor(file)
        name = tensor.name or by_number.get(file.stem.partition("_")[2], file.stem)
        arrays[name] = onnx.numpy_helper.to_array(tensor, str(file.parent))
    return arrays


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    """Like np.savez, which cannot take every name that an output may have."""
    with staged(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.comment = WRITER.encode()
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray):
                raise Error(f"cannot write {path}: output {name!r} is not a tensor")
            without_objects = array.astype(str) if array.dtype == object else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, without_objects, allow_pickle=False)
