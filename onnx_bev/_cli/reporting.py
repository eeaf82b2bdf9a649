"""The lines that `onnx-bev run` prints on a run's outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx_bev._comparing import Tolerance, compare
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev.frames._outputs import find_detections


def report(
    results: Mapping[str, Any],
    classes: Mapping[int, str],
    expected: Mapping[str, Array] | None,
    tolerance: Tolerance,
) -> tuple[list[str], list[str]]:
    """Return lines on the outputs, and the names of those that are not as expected."""
    lines, wrong = [], []
    for name, result in results.items():
        line = f"{name}: {_describe(result)}"
        if expected is not None and name in expected:
            verdict = compare(result, expected[name], tolerance)
            line += f", {verdict.text}"
            if not verdict.agrees:
                wrong.append(name)
        elif expected is not None:
            line += ", not compared"
        lines.append(line)
    found = find_detections(results, classes)
    if found and found.classes and found.labels is not None:
        lines.append(found.summary())
    return lines, wrong


def _describe(result: Any) -> str:
    return f"{result.dtype} {show(result.shape)}" if hasattr(result, "shape") else "not a tensor"
