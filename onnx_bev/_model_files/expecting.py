"""Reading the stored outputs that a run is compared with."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnx_bev._array_files import read_numpy, read_test_data, reading, test_data_files
from onnx_bev._errors import InputError, suggest
from onnx_bev._opdef import Array
from onnx_bev.frames._outputs import find_box_outputs

_FORMATS = "an .npz, .npy or .json file, or an ONNX test-data folder"


def expected_file(folder: Path, name: str) -> Path:
    """The stored outputs of one frame of many."""
    arrays, text = folder / f"{name}.npz", folder / f"{name}.json"
    return text if text.exists() and not arrays.exists() else arrays


def read_expected(path: Path, results: Mapping[str, Any]) -> dict[str, Array]:
    """Stored outputs by name. Each must be among the `results`."""
    outputs = list(results)
    with reading(path):
        if path.is_dir():
            content = read_test_data(test_data_files(path, "output"), outputs)
        elif path.suffix.lower() == ".json":
            content = _from_json(json.loads(path.read_bytes()), results)
        else:
            content = _by_name(read_numpy(path, _FORMATS), outputs)
        if not content:
            raise ValueError("it holds no outputs")
    for name in content:
        if name not in outputs:
            raise InputError(
                f"{path}: the model has no output {name!r}{suggest(name, outputs)}; "
                f"it has {list(outputs)}"
            )
    return content


def _by_name(content: Array | dict[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
    """np.savez calls arrays that were given no names arr_0, arr_1 and so on."""
    listed = content if isinstance(content, dict) else {"arr_0": content}
    by_position = {f"arr_{number}": name for number, name in enumerate(outputs)}
    if listed.keys() == by_position.keys():
        return {by_position[name]: array for name, array in listed.items()}
    if not isinstance(content, dict):
        raise ValueError(f"its one array has no name, and the model has {len(outputs)} outputs")
    return content


def _from_json(saved: Any, results: Mapping[str, Any]) -> dict[str, Array]:
    """What `-o OUT.json` wrote: a list of boxes, or an object with each output."""
    if isinstance(saved, list):
        saved = _outputs_of_boxes(saved, results)
    if not isinstance(saved, dict):
        raise ValueError("it is neither a list of boxes nor an object of outputs")
    return {name: _like(results.get(name), values) for name, values in saved.items()}


def _outputs_of_boxes(boxes: list[Any], results: Mapping[str, Any]) -> dict[str, Any]:
    found = find_box_outputs(results)
    if found is None:
        raise ValueError("it is a list, and the model gives no boxes")
    for number, box in enumerate(boxes, 1):
        if not isinstance(box, dict) or not box.keys() >= found.names.keys():
            raise ValueError(f"its entry {number} is not an object with {', '.join(found.names)}")
    return {name: [box[part] for box in boxes] for part, name in found.names.items()}


def _like(result: Any, values: Any) -> Array:
    """JSON has a float's shortest decimal, which is exact only in its own type. null is NaN."""
    is_float = isinstance(result, np.ndarray) and result.dtype.kind == "f"
    array = np.array(values, result.dtype if is_float else None)
    is_both_empty = array.size == 0 == np.size(result)  # a list then loses its later axes
    return array.reshape(np.shape(result)) if is_both_empty else array
