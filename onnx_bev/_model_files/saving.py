"""A model's own files: finding them, fixing inputs from others, and saving the result."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx

from onnx_bev._detector_info import CALIBRATION, DetectorInfo
from onnx_bev._errors import ModelError
from onnx_bev._files import real_path, staged
from onnx_bev._model_files.feeding import Feed, Item, ModelInput
from onnx_bev._opdef import Array
from onnx_bev._passes.files.loading import Loaded, from_proto
from onnx_bev._passes.files.reading import read_proto
from onnx_bev._passes.files.weights import external_tensors
from onnx_bev._passes.fixing import fix_in_place
from onnx_bev._passes.graph.values import dtype_of, shape_of
from onnx_bev.frames._cameras.rig import camera_inputs
from onnx_bev.frames._readers.files import read_frame


def fix_from_files(loaded: Loaded, items: Sequence[Item]) -> list[str]:
    """Make the inputs that the files give constant, and return a line that says so."""
    if not items:
        return []
    feed = Feed(
        [
            ModelInput(
                value.name or "", dtype_of(value), shape_of(value), not value.is_initializer()
            )
            for value in loaded.model.graph.inputs
        ]
    )
    frames = [item for item in items if item.path.suffix.lower() == ".json"]
    calibration = _calibration_of(frames[0].path, loaded) if frames else {}
    feed.add_all([item for item in items if not calibration or item is not frames[0]])
    arrays = calibration | feed.arrays
    fix_in_place(loaded, arrays)
    return [f"fixed the inputs {', '.join(map(repr, arrays))}"]


def _calibration_of(frame: Path, loaded: Loaded) -> dict[str, Array]:
    """Empty unless the model is a detector with cameras."""
    info = DetectorInfo.from_metadata(loaded.model.metadata_props)
    inputs = camera_inputs(read_frame(frame), info.rig) if info and info.rig else {}
    return {name: array for name, array in inputs.items() if name in CALIBRATION}


def model_files(model: Path) -> Iterator[Path]:
    """A model's own file, and those with its external data."""
    yield model
    with contextlib.suppress(ModelError):  # whoever opens the model reports that
        loaded = from_proto(read_proto(model), model)
        if loaded.files is not None:
            yield from {loaded.files.locate(item.tensor) for item in external_tensors(loaded.model)}


def save(loaded: Loaded, target: Path) -> str:
    """Save a model, with external data if it came with some. Returns a line that says so."""
    proto = loaded.to_proto()
    data_name = _free_data_name(real_path(target))
    with staged(target) as path:
        onnx.save(proto, path, save_as_external_data=loaded.files is not None, location=data_name)
        has_data = os.path.exists(path.with_name(data_name))
    return f"wrote {target} and {data_name}" if has_data else f"wrote {target}"


def _free_data_name(target: Path) -> str:
    """An existing data file may belong to another model, or to the old target until it is replaced.

    onnx also refuses a name that is taken in the current folder.
    """
    numbered = (f"{target.name}.{number}.data" for number in itertools.count(1))
    return next(
        name
        for name in itertools.chain([f"{target.name}.data"], numbered)
        if not os.path.lexists(target.parent / name) and not os.path.lexists(name)
    )
