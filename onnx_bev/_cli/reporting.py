"""The lines that `onnx-bev run` prints on a run's outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from onnx_bev._comparing import Tolerance, Verdict, compare
from onnx_bev._model_files.box_sets import compare_boxes
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev._text import one_line
from onnx_bev.frames._outputs import class_name, find_box_outputs


def report(
    results: Mapping[str, Any],
    classes: Mapping[int, str],
    expected: Mapping[str, Array] | None,
    tolerance: Tolerance,
    boxes_are_a_set: bool,
) -> tuple[list[str], list[str]]:
    """Return lines on the outputs, and the names of those that are not as expected."""
    found = find_box_outputs(results)
    together = list(found.names.values()) if found and boxes_are_a_set else []
    verdicts = _verdicts(results, expected or {}, tolerance, together)
    lines = []
    for name, result in results.items():
        line = f"{name}: {_describe(result)}"
        if expected is not None:
            line += f", {verdicts[name].text if name in verdicts else 'not compared'}"
        lines.append(line)
    if found and classes and found.labels is not None:
        lines.append(_counts(found.labels, classes))
    return lines, [name for name in results if name in verdicts and not verdicts[name].agrees]


def _verdicts(
    results: Mapping[str, Any],
    expected: Mapping[str, Array],
    tolerance: Tolerance,
    together: Sequence[str],
) -> dict[str, Verdict]:
    """`together` names the boxes and then the outputs with a value for each, if they are a set."""
    verdicts = {}
    if together and together[0] in expected:
        boxes, *others = names = [name for name in together if name in expected]
        found, wanted = ({name: side[name] for name in names} for side in (results, expected))
        verdicts[boxes] = compare_boxes(found, wanted, tolerance)
        verdicts |= dict.fromkeys(others, Verdict(True, "compared with the boxes"))
    for name in expected.keys() - verdicts.keys():
        verdicts[name] = compare(results[name], expected[name], tolerance)
    return verdicts


def _counts(labels: Array, classes: Mapping[int, str]) -> str:
    counts = Counter(dict.fromkeys(classes.values(), 0))
    counts.update(class_name(classes, label) for label in labels.tolist())
    return one_line(f"found {', '.join(f'{name} {count}' for name, count in counts.items())}")


def _describe(result: Any) -> str:
    return f"{result.dtype} {show(result.shape)}" if hasattr(result, "shape") else "not a tensor"
