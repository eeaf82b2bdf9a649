"""A run's results as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnx_bev._detector_info import DetectorInfo
from onnx_bev._errors import Error
from onnx_bev._files import staged
from onnx_bev._opdef import Array
from onnx_bev.frames._outputs import BoxOutputs, class_name, find_box_outputs


def write_json(path: Path, results: Mapping[str, Any], info: DetectorInfo | None) -> None:
    """Write a list of boxes, one on a line. A model with no boxes gets its outputs by name."""
    if found := find_box_outputs(results):
        lines = (f"\n  {json.dumps(box)}" for box in _boxes(found, info))
        text = f"[{','.join(lines)}\n]"
    else:
        for name, result in results.items():
            if not isinstance(result, np.ndarray):
                raise Error(f"cannot write {path}: output {name!r} is not a tensor")
        text = json.dumps({name: _plain(result) for name, result in results.items()})
    with staged(path) as temporary:
        temporary.write_text(f"{text}\n", "ascii")


def _boxes(found: BoxOutputs, info: DetectorInfo | None) -> list[dict[str, Any]]:
    columns: dict[str, list[Any]] = {}
    if found.labels is not None:
        labels = found.labels.tolist()
        if info and info.classes:
            columns["class"] = [class_name(info.classes, label) for label in labels]
        columns["label"] = labels
    if found.scores is not None:
        columns["score"] = _plain(found.scores)
    columns["box"] = _plain(found.boxes)
    if info and info.box_z:
        columns["z_at"] = [info.box_z] * len(found.boxes)
    if info and info.rig:
        columns["frame"] = [info.results_frame] * len(found.boxes)
        columns["form"] = [info.box_form] * len(found.boxes)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(array: Array) -> Any:
    """Nested lists. JSON has no NaN or infinity, so those become null."""
    if array.dtype.kind != "f":
        return array.tolist()
    # By way of text, a float32's 0.1 stays 0.1, and does not become 0.10000000149011612.
    shortest = array.astype(str).astype(np.float64)
    return np.where(np.isfinite(array), shortest, np.array(None)).tolist()
