"""Finding the boxes, their scores and their classes among a run's tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._text import one_line

BOX_COLUMNS = 7


class Detections(NamedTuple):
    boxes: Array
    scores: Array | None
    labels: Array | None
    classes: Mapping[int, str]
    """The name for each label, where the model gives one."""

    @classmethod
    def around(
        cls, boxes: Array, results: Mapping[str, Any], classes: Mapping[int, str]
    ) -> Detections:
        """The boxes, with the outputs that hold a score and a label for each."""

        def one_per_box(kinds: str, word: str) -> dict[str, Array]:
            return _choose(
                results, 1, lambda x: x.dtype.kind in kinds and len(x) == len(boxes), word
            )

        scores = _only(_with_word(one_per_box("f", "score"), "score"))
        return cls(boxes, scores, _only(one_per_box("iu", "label")), classes)

    def class_of(self, label: int) -> str:
        return self.classes.get(label, f"label {label}")

    def summary(self) -> str:
        """A line with the count of each class."""
        counts = Counter(dict.fromkeys(self.classes.values(), 0))
        if self.labels is not None:
            counts.update(map(self.class_of, self.labels.tolist()))
        listed = ", ".join(f"{name} {count}" for name, count in counts.items())
        return one_line(f"found {listed}")


def find_detections(results: Mapping[str, Any], classes: Mapping[int, str]) -> Detections | None:
    """None unless one output has both the shape and the name of boxes."""
    boxes = _only(_with_word(float_rows(results, BOX_COLUMNS, "box"), "box"))
    return None if boxes is None else Detections.around(boxes, results, classes)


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
