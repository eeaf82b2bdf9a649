"""The input and output files of `onnx-bev run`."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx_bev._cli.files import read_sweep, staged
from onnx_bev._errors import Error, InputError, suggest
from onnx_bev._opdef import Array
from onnx_bev._opdef.casting import cast_safely
from onnx_bev._opdef.shapes import known, show


def _read_folder(folder: Path, names: Sequence[str]) -> list[tuple[str, Array]]:
    """An ONNX test-data set, or the folder above it. A tensor without a name goes by its number."""
    files = sorted(folder.glob("input_*.pb")) or sorted(folder.glob("test_data_set_0/input_*.pb"))
    if not files:
        raise ValueError("it holds no input_*.pb")
    by_file = {f"input_{number}": name for number, name in enumerate(names)}
    tensors = [(file, onnx.load_tensor(file)) for file in files]
    return [
        (
            tensor.name or by_file.get(file.stem, file.stem),
            onnx.numpy_helper.to_array(tensor, str(file.parent)),
        )
        for file, tensor in tensors
    ]


def _read_bin(path: Path, meta: Any, columns: int | None) -> Array:
    shape = meta.shape
    if len(shape) < 2 or not known(shape[-1]) or shape[-1] < 1:
        raise ValueError(f"input {meta.name!r} is {show(shape)}, with no fixed number of columns")
    # nuScenes' five columns often divide by four too, and would be read as nonsense.
    if columns is None and path.name.lower().endswith(".pcd.bin") and shape[-1] != 5:
        raise ValueError(
            f"its name marks a nuScenes sweep of 5 columns, but input {meta.name!r} has {shape[-1]}; "
            "pass --columns with the file's count to keep its first columns"
        )
    points = read_sweep(path, columns or shape[-1])[:, : shape[-1]]
    return points[(None,) * (len(shape) - 2)]


def _read(
    item: str, metas: Mapping[str, Any], unfilled: Sequence[str], columns: int | None
) -> list[tuple[str, Array]]:
    name, _, file = (
        ("", "", item) if Path(item).exists() or "=" not in item else item.partition("=")
    )
    path = Path(file).expanduser()
    chosen = name or (path.stem if path.stem in metas or len(unfilled) != 1 else unfilled[0])
    try:
        if path.is_dir():
            return _read_folder(path, unfilled)
        if path.suffix.lower() == ".bin":
            return [
                (
                    chosen,
                    _read_bin(path, metas[chosen], columns) if chosen in metas else np.empty(0),
                )
            ]
        with path.open("rb") as stream:
            if not stream.peek(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it is not an .npy or .npz file")
            content = np.load(stream, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return [(chosen, content)]
            if content.files == ["arr_0"] or (
                name and len(content.files) == 1
            ):  # np.savez(file, array)
                return [(chosen, content[content.files[0]])]
            return [(key, np.asarray(content[key])) for key in ([name] if name else content.files)]
    except Error:
        raise
    except Exception as error:  # NumPy, zipfile, zlib and protobuf share no base class
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


def _fit(array: Array, meta: Any, item: str) -> Array:
    """The array in its input's type, as long as no integer changes."""
    shape = meta.shape
    if shape and (
        array.ndim != len(shape)
        or any(known(a) and a != b for a, b in zip(shape, array.shape, strict=True))
    ):
        raise InputError(
            f"{item}: input {meta.name!r} has shape {show(array.shape)}, expected {show(shape)}"
        )
    element = meta.type.removeprefix("tensor(").removesuffix(")").upper()
    if element == "STRING" or element not in onnx.TensorProto.DataType.keys():  # noqa: SIM118 - not a mapping
        return array
    dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(element))
    return cast_safely(array, dtype, meta.name, item)


def _is_anonymous(item: str, metas: Mapping[str, Any]) -> bool:
    path = Path(item)
    return (
        path.suffix.lower() in (".npy", ".bin")
        and path.stem not in metas
        and item.partition("=")[0] not in metas
    )


def read_feed(items: Sequence[str], session: Any, columns: int | None) -> dict[str, Array]:
    required = [meta.name for meta in session.get_inputs()]
    metas = {
        meta.name: meta for meta in (*session.get_inputs(), *session.get_overridable_initializers())
    }
    feed: dict[str, Array] = {}
    # A file that says nothing of its input comes last, to take the one that is left.
    for item in sorted(items, key=lambda item: _is_anonymous(item, metas)):
        for name, array in _read(
            item, metas, [name for name in required if name not in feed], columns
        ):
            if name not in metas:
                raise InputError(
                    f"{item}: the model has no input {name!r}{suggest(name, metas)}; it has {required}"
                )
            if name in feed:
                raise InputError(f"{item}: input {name!r} is given twice")
            feed[name] = _fit(array, metas[name], item)
    missing = [
        meta
        for meta in session.get_inputs()
        if meta.name not in feed and not meta.type.startswith("optional")
    ]
    if missing:
        listed = ", ".join(f"{meta.name!r} {meta.type} {show(meta.shape)}" for meta in missing)
        raise InputError(f"no file gives input {listed}")
    return feed


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    """Like np.savez, which cannot take every name that an output may have."""
    with staged(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray):
                raise Error(f"cannot write {path}: output {name!r} is not a tensor")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(
                    member,
                    array.astype(str) if array.dtype == object else array,
                    allow_pickle=False,
                )
