"""Finding the boxes, their scores and their labels among the outputs of any model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._detector_info import CAMERA_BOXES, OLD_BOXES, DetectorInfo
from onnx_bev._errors import Error
from onnx_bev._opdef import Array
from onnx_bev.frames._detections import Detections

BOX_COLUMNS = 7


class BoxOutputs(NamedTuple):
    """A model's own numbers, without a batch axis. Unlike `Detections`, nothing is converted."""

    boxes: Array
    scores: Array | None
    labels: Array | None
    names: Mapping[str, str]
    """Those of the outputs, under "box", "score" and "label"."""

    @classmethod
    def around(cls, name: str, boxes: Array, outputs: Mapping[str, Any]) -> BoxOutputs:
        """The boxes of that name, with the outputs that hold a score and a label for each."""

        def one_per_box(kinds: str, word: str) -> dict[str, Array]:
            return _choose(
                outputs, 1, lambda x: x.dtype.kind in kinds and len(x) == len(boxes), word
            )

        score_name, scores = _only(_with_word(one_per_box("f", "score"), "score")) or ("", None)
        label_name, labels = _only(one_per_box("iu", "label")) or ("", None)
        names = {"box": name, "score": score_name, "label": label_name}
        return cls(boxes, scores, labels, {part: own for part, own in names.items() if own})


def find_box_outputs(outputs: Mapping[str, Any]) -> BoxOutputs | None:
    """None unless one output has both the shape and the name of boxes."""
    boxes = _only(_with_word(float_rows(outputs, BOX_COLUMNS, "box"), "box"))
    return None if boxes is None else BoxOutputs.around(*boxes, outputs)


def class_name(classes: Mapping[int, str], label: int) -> str:
    return classes.get(label, f"label {label}")


def _in_our_convention(own: Array, info: DetectorInfo) -> Array:
    boxes = own.copy()
    if info.box_form == CAMERA_BOXES:  # x points right, y down and z forward
        boxes[:, :3] = own[:, [2, 0, 1]] * [1, -1, -1]
        boxes[:, 3:6] = own[:, [3, 5, 4]]
        if own.shape[1] >= 9:
            boxes[:, 7:9] = own[:, [8, 7]] * [1, -1]
    if info.box_form == OLD_BOXES:
        boxes[:, 3:5] = own[:, [4, 3]]
    if info.box_form in (CAMERA_BOXES, OLD_BOXES):  # the yaw turns the other way, from -y
        boxes[:, 6] = -own[:, 6] - np.pi / 2
    if info.box_z == "bottom":
        boxes[:, 2] += boxes[:, 5] / 2
    return boxes


def as_detections(found: BoxOutputs, info: DetectorInfo | None) -> Detections:
    """A model's boxes in the one convention. Without scores they get NaN, and without labels 0."""
    boxes = _in_our_convention(found.boxes, info) if info else found.boxes.copy()
    classes, frame = (info.classes, info.results_frame) if info else ({}, "lidar")
    scores = np.full(len(boxes), np.nan) if found.scores is None else found.scores
    if found.labels is None:
        return Detections(boxes, scores, np.zeros(len(boxes), np.int64), ["box"] * len(boxes))
    own_labels = found.labels.tolist()
    label_by_own = {own: label for label, own in enumerate(sorted(classes))}
    labels = np.array([label_by_own.get(own, own) for own in own_labels], np.int64)
    names = [class_name(classes, own) for own in own_labels]
    return Detections(boxes, scores, labels, names, frame)


def with_min_score(outputs: Mapping[str, Any], min_score: float | None) -> dict[str, Any]:
    """The outputs without the boxes of a lower score."""
    if min_score is None:
        return dict(outputs)
    found = find_box_outputs(outputs)
    # Another output might have a row for each box too, and would then be out of step with them.
    if found is None or found.scores is None or len(outputs) > 2 + (found.labels is not None):
        raise Error(
            "a least score needs a model whose outputs are boxes, scores and perhaps labels; "
            f"this one has {', '.join(map(repr, outputs))}"
        )
    is_kept = found.scores >= min_score
    if is_kept.all():
        return dict(outputs)
    # Only the boxes have more values than there are boxes. Any output may have a batch axis.
    return {
        name: array.compress(is_kept, axis=-2 if array.size > len(is_kept) else -1)
        for name, array in outputs.items()
    }


def the_rows(tensors: Mapping[str, Any], columns: int, word: str, what: str) -> tuple[str, Array]:
    """The name and the rows of the one tensor that `float_rows` finds. `what` is for the error."""
    chosen = float_rows(tensors, columns, word)
    if len(chosen) != 1:
        found = " and ".join(map(repr, chosen)) or "none"
        raise Error(
            f"this format needs one {what}, as floats [N, {columns} or more]. Of several, it takes "
            f"the one with {word!r} in its name. Here it found {found}"
        )
    return next(iter(chosen.items()))


def float_rows(tensors: Mapping[str, Any], columns: int, word: str) -> dict[str, Array]:
    """The floats `[N, columns or more]`; of several, those with `word` in their name, if any."""
    return _choose(tensors, 2, lambda x: x.dtype.kind == "f" and x.shape[1] >= columns, word)


def _choose(
    tensors: Mapping[str, Any], axes: int, fits: Callable[[Array], bool], word: str
) -> dict[str, Array]:
    arrays = {name: _without_batch(value, axes) for name, value in tensors.items()}
    fitting = {name: array for name, array in arrays.items() if array is not None and fits(array)}
    return _with_word(fitting, word) or fitting


def _without_batch(value: Any, axes: int) -> Array | None:
    """A tensor of numbers with this many axes, not counting leading ones of size 1."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "iuf" or value.ndim < axes:
        return None
    is_one_frame = all(size == 1 for size in value.shape[:-axes])
    return value.reshape(value.shape[-axes:]) if is_one_frame else None


def _with_word(arrays: Mapping[str, Array], word: str) -> dict[str, Array]:
    return {name: array for name, array in arrays.items() if word in name.lower()}


def _only(arrays: Mapping[str, Array]) -> tuple[str, Array] | None:
    return next(iter(arrays.items())) if len(arrays) == 1 else None
