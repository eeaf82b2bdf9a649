"""The lines that `onnx-bev run` prints on a run's outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from onnx_bev._comparing import Tolerance, compare
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev._text import one_line
from onnx_bev.frames._outputs import class_name, find_box_outputs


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
    found = find_box_outputs(results)
    if found and classes and found.labels is not None:
        lines.append(_counts(found.labels, classes))
    return lines, wrong


def _counts(labels: Array, classes: Mapping[int, str]) -> str:
    counts = Counter(dict.fromkeys(classes.values(), 0))
    counts.update(class_name(classes, label) for label in labels.tolist())
    return one_line(f"found {', '.join(f'{name} {count}' for name, count in counts.items())}")


def _describe(result: Any) -> str:
    return f"{result.dtype} {show(result.shape)}" if hasattr(result, "shape") else "not a tensor"
