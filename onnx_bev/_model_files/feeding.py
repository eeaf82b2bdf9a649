"""Matching the files on a command line to a model's inputs."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnx_bev import _array_files as arrays
from onnx_bev._errors import InputError, suggest
from onnx_bev._opdef import Array
from onnx_bev._opdef.casting import cast_safely
from onnx_bev._opdef.shapes import Shape, known, may_match, show
from onnx_bev._opdef.tensors import dtype_name
from onnx_bev.frames._points.fields import Term
from onnx_bev.frames._readers import sweeps

FORMATS = (
    "an .npy or .npz file, a .bin or .pcd sweep, a folder of sweeps, or an ONNX test-data folder"
)


class ModelInput(NamedTuple):
    name: str
    dtype: str | None
    """None for one that is not a tensor."""
    shape: Shape | None
    required: bool

    def point_columns(self) -> int | None:
        """The number of columns, if the input is rows with a fixed number of them."""
        shape = self.shape or ()
        return shape[-1] if len(shape) >= 2 and known(shape[-1]) and shape[-1] >= 1 else None


def session_inputs(session: Any) -> list[ModelInput]:
    def describe(meta: Any, required: bool) -> ModelInput:
        element = meta.type.removeprefix("tensor(").removesuffix(")").upper()
        dtype = dtype_name(dict(onnx.TensorProto.DataType.items()).get(element, 0))
        # onnxruntime gives an empty shape both for a scalar and for an unknown rank.
        return ModelInput(meta.name, dtype, tuple(meta.shape) or None, required)

    inputs = [describe(meta, not meta.type.startswith("optional")) for meta in session.get_inputs()]
    return inputs + [describe(meta, False) for meta in session.get_overridable_initializers()]


class Item(NamedTuple):
    """One `[NAME=]FILE` of the command line."""

    name: str
    path: Path

    @classmethod
    def parse(cls, text: str) -> Item:
        name, _, file = text.partition("=")
        if not file or os.path.exists(text):
            name, file = "", text
        return cls(name, Path(os.path.expanduser(file)))

    def is_folder_of_sweeps(self) -> bool:
        if not os.path.isdir(self.path):
            return False
        with arrays.reading(self.path):
            is_test_data = bool(arrays.test_data_files(self.path, "input"))
            return not is_test_data and bool(sweeps.sweeps_in(self.path))


class Feed:
    """Arrays for a model's inputs, gathered from files.

    Args:
        inputs: The model's inputs.
        columns: The columns of a sweep, if it has others than its input.
        fields: How to make the input's columns from a sweep's.
        names: A detector's name for each column of its points.
    """

    def __init__(
        self,
        inputs: Sequence[ModelInput],
        columns: int | None = None,
        fields: Sequence[Term] | None = None,
        names: Sequence[str] = (),
    ) -> None:
        self.arrays: dict[str, Array] = {}
        self.notes: dict[Path, list[str]] = {}
        """For each sweep, lines on how it was read."""
        self._inputs = {item.name: item for item in inputs}
        self._columns, self._fields, self._names = columns, fields, names

    def add_all(self, items: Sequence[Item], sweep_follows: bool = False) -> None:
        """Read files. Beside another sweep, or if one follows, no `.npy` file is taken for one."""
        has_sweep = sweep_follows or any(sweeps.is_sweep(item.path) for item in items)
        # A file that says nothing of its input comes last, to take the one that is left.
        for item in sorted(items, key=self._is_anonymous):
            with arrays.reading(item.path):
                found = self._read(item, npy_may_be_sweep=not has_sweep)
            for name, array in found.items():
                if name in self.arrays:
                    raise InputError(f"{item.path}: input {name!r} is given twice")
                self.arrays[name] = _fit(array, self._input(name, item), item)

    def with_sweep(self, item: Item) -> Feed:
        """A new feed, with the arrays so far and one sweep of a folder."""
        if not os.path.isfile(item.path):  # opening a pipe would wait for ever
            raise InputError(f"cannot read {item.path}: it is not a regular file")
        extended = copy.copy(self)
        extended.arrays, extended.notes = dict(self.arrays), {}
        extended.add_all([item])
        return extended

    def complete(self) -> dict[str, Array]:
        """The arrays, which must cover every required input."""
        missing = [self._inputs[name] for name in self._unfilled()]
        if missing:
            listed = (f"{item.name!r} {item.dtype} {show(item.shape or ())}" for item in missing)
            raise InputError(f"no file gives input {', '.join(listed)}")
        if self._fields and not self.notes:
            raise InputError(f"--fields needs a sweep for an input of {len(self._fields)} columns")
        return self.arrays

    def input_for(self, item: Item) -> ModelInput:
        """The input to which a file of one array goes."""
        unfilled = self._unfilled()
        takes_the_last = item.path.stem not in self._inputs and len(unfilled) == 1
        return self._input(item.name or (unfilled[0] if takes_the_last else item.path.stem), item)

    def _unfilled(self) -> list[str]:
        inputs = self._inputs.values()
        return [item.name for item in inputs if item.required and item.name not in self.arrays]

    def _is_anonymous(self, item: Item) -> bool:
        has_one_array = item.path.suffix.lower() in (".npy", *sweeps.SUFFIXES)
        return has_one_array and not item.name and item.path.stem not in self._inputs

    def _input(self, name: str, item: Item) -> ModelInput:
        if name not in self._inputs:
            required = [item.name for item in self._inputs.values() if item.required]
            raise InputError(
                f"{item.path}: the model has no input {name!r}{suggest(name, self._inputs)}; "
                f"it has {required}"
            )
        return self._inputs[name]

    def _read(self, item: Item, npy_may_be_sweep: bool) -> dict[str, Array]:
        if item.path.is_dir():
            files = arrays.test_data_files(item.path, "input")
            if not files:
                raise ValueError(
                    "it holds no input_*.pb, and no .bin, .pcd or .npy sweep for `run`"
                )
            return arrays.read_test_data(files, self._unfilled())
        if sweeps.is_sweep(item.path):
            return self._read_sweep(item)
        content = arrays.read_numpy(item.path, FORMATS)
        if not isinstance(content, dict):
            target = self.input_for(item)
            is_npy = item.path.suffix.lower() == ".npy"
            if is_npy and npy_may_be_sweep and self._needs_shaping(content, target):
                return self._read_sweep(item)
            return {target.name: content}
        if not item.name:
            return content
        if item.name not in content and len(content) != 1:
            raise ValueError(f"it has no array {item.name!r}")
        return {item.name: content.get(item.name, next(iter(content.values())))}

    def _needs_shaping(self, array: Array, target: ModelInput) -> bool:
        """Whether an array is a sweep that cannot go to its input as it is."""
        wanted = target.point_columns()
        if wanted is None or wanted < 3 or "float" not in (target.dtype or ""):
            return False
        if array.dtype.names or self._names or (self._fields and len(self._fields) == wanted):
            return True
        has_sweeps_columns = array.ndim == 2 and array.shape[1] in (wanted, self._columns)
        return has_sweeps_columns and not may_match(array.shape, target.shape or ())

    def _read_sweep(self, item: Item) -> dict[str, Array]:
        target = self.input_for(item)
        shape, wanted = target.shape or (), target.point_columns()
        if wanted is None:
            raise ValueError(
                f"input {target.name!r} is {show(shape)}, with no fixed number of columns"
            )
        names = self._names if len(self._names) == wanted else ()
        points, self.notes[item.path] = sweeps.read_sweep(
            item.path,
            wanted,
            columns=self._columns,
            fields=self._fields,
            names=names,
            keep_missing=not names,  # any model but a detector may give a row for each point
        )
        batch_axes = (1,) * (len(shape) - 2)
        return {target.name: points.reshape(*batch_axes, *points.shape)}


def _fit(array: Array, target: ModelInput, item: Item) -> Array:
    """The array in its input's type, as long as no integer changes."""
    if target.shape is not None and not may_match(array.shape, target.shape):
        raise InputError(
            f"{item.path}: input {target.name!r} has shape {show(array.shape)}, "
            f"expected {show(target.shape)}"
        )
    if target.dtype in (None, "string", "not a tensor"):
        return array
    return cast_safely(array, np.dtype(target.dtype), target.name, str(item.path))
