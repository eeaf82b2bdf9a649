"""Finding the boxes, their scores and their labels among the outputs of any model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._errors import Error
from onnx_bev._opdef import Array

BOX_COLUMNS = 7


class BoxOutputs(NamedTuple):
    """A model's own numbers, without a batch axis. Unlike `Detections`, nothing is converted."""

    boxes: Array
    scores: Array | None
    labels: Array | None

    @classmethod
    def around(cls, boxes: Array, outputs: Mapping[str, Any]) -> BoxOutputs:
        """The boxes, with the outputs that hold a score and a label for each."""

        def one_per_box(kinds: str, word: str) -> dict[str, Array]:
            return _choose(
                outputs, 1, lambda x: x.dtype.kind in kinds and len(x) == len(boxes), word
            )

        scores = _only(_with_word(one_per_box("f", "score"), "score"))
        return cls(boxes, scores, _only(one_per_box("iu", "label")))


def find_box_outputs(outputs: Mapping[str, Any]) -> BoxOutputs | None:
    """None unless one output has both the shape and the name of boxes."""
    boxes = _only(_with_word(float_rows(outputs, BOX_COLUMNS, "box"), "box"))
    return None if boxes is None else BoxOutputs.around(boxes, outputs)


def class_name(classes: Mapping[int, str], label: int) -> str:
    return classes.get(label, f"label {label}")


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


def _only(arrays: Mapping[str, Array]) -> Array | None:
    return next(iter(arrays.values())) if len(arrays) == 1 else None
