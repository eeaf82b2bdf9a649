"""Matching the files on a command line to a model's inputs."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnx_bev._array_files import read_numpy, read_test_data, reading, test_data_files
from onnx_bev._errors import InputError, suggest
from onnx_bev._opdef import Array
from onnx_bev._opdef.casting import cast_safely
from onnx_bev._opdef.shapes import Shape, known, may_match, show
from onnx_bev._opdef.tensors import dtype_name
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._points.formulas import Formula, as_text
from onnx_bev.frames._points.preparing import PointInput, Prepared, prepare_points
from onnx_bev.frames._readers.files import frames_in, is_frame_file, read_frame, with_named_files
from onnx_bev.frames._readers.paths import is_recorded, no_frames
from onnx_bev.frames._sessions import DetectorModel

_FORMATS = (
    "an .npy or .npz file, a sweep such as .bin or .pcd (or .csv, for text), a frame's .json, "
    "a recording, a folder of frames, or an ONNX test-data folder"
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

    def has_many_frames(self) -> bool:
        """Whether it is a folder of frames, a data set or a recording."""
        with reading(self.path):
            if is_recorded(self.path):
                return True
            if not os.path.isdir(self.path):
                return False
            return not test_data_files(self.path, "input") and bool(frames_in(self.path))

    def files(self) -> list[Path]:
        """Every file that it stands for, if it gives one set of inputs."""
        if os.path.isdir(self.path):
            return test_data_files(self.path, "input")
        return with_named_files(self.path)


class Feed:
    """Arrays for a model's inputs, gathered from files.

    Args:
        inputs: The model's inputs.
        columns: The width of a sweep without names, if the user gave it.
        fields: How to make the input's columns from a sweep's, if the user said so.
        detector: What the model's metadata says, if it is a detector.
    """

    def __init__(
        self,
        inputs: Sequence[ModelInput],
        columns: int | None = None,
        fields: Sequence[Formula] | None = None,
        detector: DetectorModel | None = None,
    ) -> None:
        self.arrays: dict[str, Array] = {}
        self.sweeps: dict[Path, Prepared] = {}
        """The files that were read as sweeps, with the lines on how."""
        self.frame: Frame | None = None
        """The frame of the last sweep."""
        self._inputs = {item.name: item for item in inputs}
        self._columns, self._fields, self._detector = columns, fields, detector

    def add_all(self, items: Sequence[Item], sweep_follows: bool = False) -> None:
        """Read files. Beside another sweep, or if one follows, no `.npy` file is taken for one.

        A detector's points are always read as a sweep, whichever file gives them.
        """
        has_sweep = sweep_follows or any(is_frame_file(item.path) for item in items)
        # A file that says nothing of its input comes last, to take the one that is left.
        for item in sorted(items, key=self._is_anonymous):
            if is_frame_file(item.path):
                self._add_frame(read_frame(item.path), self.input_for(item), item)
                continue
            with reading(item.path):
                arrays = self._read_arrays(item)
            npy_may_be_sweep = not has_sweep and _is_npy(item)
            for name, array in arrays.items():
                target = self._input(name, item)
                if self._point_input(target) or (
                    npy_may_be_sweep and self._is_sweep(array, target)
                ):
                    self._add_sweep(Frame(array, path=item.path), target, item)
                else:
                    self._add(array, target, item)

    def with_frame(self, frame: Frame, input_name: str) -> Feed:
        """A new feed, with the arrays so far and one frame of many."""
        extended = copy.copy(self)
        extended.arrays, extended.sweeps = dict(self.arrays), {}
        item, target = Item(input_name, frame.path or Path()), self._inputs[input_name]
        points = frame.points
        if points is not None and _is_npy(item) and not self._is_sweep(points, target):
            extended._add(points, target, item)
        else:
            extended._add_frame(frame, target, item)
        return extended

    def moves_points(self) -> bool:
        """Whether `fields` makes anything but x, y and z of the first three columns."""
        return self._fields is not None and as_text(self._fields[:3]).lower() != "x,y,z"

    def complete(self) -> dict[str, Array]:
        """The arrays, which must cover every required input."""
        missing = [self._inputs[name] for name in self._unfilled()]
        if missing:
            listed = (f"{item.name!r} {item.dtype} {show(item.shape or ())}" for item in missing)
            raise InputError(f"no file gives input {', '.join(listed)}")
        if self._fields and not self.sweeps:
            raise InputError(f"--fields needs a sweep for an input of {len(self._fields)} columns")
        return self.arrays

    def input_for(self, item: Item) -> ModelInput:
        """The input to which a file of one array goes. A frame fills all of a camera network's."""
        has_frames = is_frame_file(item.path) or item.has_many_frames()
        if self._detector and self._detector.info.rig and has_frames and not item.name:
            return self._input(self._detector.input_name, item)
        unfilled = self._unfilled()
        if self._detector and not unfilled and not item.name:
            raise InputError(f"{item.path}: to run a detector on several sweeps, give their folder")
        takes_the_last = item.path.stem not in self._inputs and len(unfilled) == 1
        return self._input(item.name or (unfilled[0] if takes_the_last else item.path.stem), item)

    def _unfilled(self) -> list[str]:
        inputs = self._inputs.values()
        return [item.name for item in inputs if item.required and item.name not in self.arrays]

    def _is_anonymous(self, item: Item) -> bool:
        has_one_array = is_frame_file(item.path) or _is_npy(item)
        return has_one_array and not item.name and item.path.stem not in self._inputs

    def _input(self, name: str, item: Item) -> ModelInput:
        if name not in self._inputs:
            required = [item.name for item in self._inputs.values() if item.required]
            raise InputError(
                f"{item.path}: the model has no input {name!r}{suggest(name, self._inputs)}; "
                f"it has {required}"
            )
        return self._inputs[name]

    def _read_arrays(self, item: Item) -> dict[str, Array]:
        if item.path.is_dir():
            files = test_data_files(item.path, "input")
            if not files:
                raise no_frames(item.path, "no input_*.pb, ")
            return read_test_data(files, self._unfilled())
        content = read_numpy(item.path, _FORMATS)
        if not isinstance(content, dict):
            return {self.input_for(item).name: content}
        if not item.name:
            return content
        if item.name not in content and len(content) != 1:
            raise ValueError(f"it has no array {item.name!r}")
        return {item.name: content.get(item.name, next(iter(content.values())))}

    def _point_input(self, target: ModelInput) -> PointInput | None:
        """None unless the input is a detector's points."""
        detector = self._detector
        return detector.point_input if detector and detector.input_name == target.name else None

    def _is_sweep(self, array: Array, target: ModelInput) -> bool:
        """Whether an `.npy` file's array must be read as a sweep, and cannot go in as it is."""
        if self._point_input(target):
            return True
        wanted = target.point_columns()
        if wanted is None or wanted < 3 or "float" not in (target.dtype or ""):
            return False
        if array.dtype.names or (self._fields and len(self._fields) == wanted):
            return True
        shape = target.shape or ()
        if may_match(array.shape, shape):
            return False
        if array.ndim == 1:
            return len(shape) <= 3  # rows, perhaps with a batch axis
        is_organised = array.ndim == 3 and len(shape) == 2  # or else it is a batch
        return (array.ndim == 2 or is_organised) and array.shape[-1] in (wanted, self._columns)

    def _add_frame(self, frame: Frame, target: ModelInput, item: Item) -> None:
        detector, self.frame = self._detector, frame
        for name, array in (detector.inputs_besides_points(frame) if detector else {}).items():
            self._add(array, self._input(name, item), item)
        if detector is None or detector.point_input is not None:
            self._add_sweep(frame, target, item)

    def _add_sweep(self, frame: Frame, target: ModelInput, item: Item) -> None:
        shape, wanted = target.shape or (), target.point_columns()
        if wanted is None:
            raise InputError(
                f"{item.path}: input {target.name!r} is {show(shape)}, with no fixed number of "
                "columns"
            )
        point_input = self._point_input(target) or PointInput(wanted)
        prepared = prepare_points(frame, point_input, self._columns, self._fields)
        self.sweeps[item.path], self.frame = prepared, frame
        batch_axes = (1,) * (len(shape) - 2)
        self._add(prepared.points.reshape(*batch_axes, *prepared.points.shape), target, item)

    def _add(self, array: Array, target: ModelInput, item: Item) -> None:
        if target.name in self.arrays:
            raise InputError(f"{item.path}: input {target.name!r} is given twice")
        self.arrays[target.name] = _fit(array, target, item)


def _is_npy(item: Item) -> bool:
    return item.path.suffix.lower() == ".npy"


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
