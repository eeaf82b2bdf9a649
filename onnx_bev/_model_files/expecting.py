"""Reading the stored outputs that a run is compared with."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from onnx_bev._array_files import read_numpy, read_test_data, reading, test_data_files
from onnx_bev._errors import InputError, suggest
from onnx_bev._opdef import Array

_FORMATS = "an .npz or .npy file, or an ONNX test-data folder"


def read_expected(path: Path, outputs: Sequence[str]) -> dict[str, Array]:
    """Stored outputs by name. Each must be one of `outputs`."""
    with reading(path):
        if path.is_dir():
            content = read_test_data(test_data_files(path, "output"), outputs)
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
