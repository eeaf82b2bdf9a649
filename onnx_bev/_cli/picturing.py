"""`run --picture`: finding the sweep and the boxes among a run's tensors, and drawing them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnx_bev._cli.top_view import INK, TopView, colour
from onnx_bev._errors import Error
from onnx_bev._files import staged
from onnx_bev._opdef import Array

_SIDE = 1024
_LEAST_REACH = 1.0
_MOST_IN_LEGEND = 20


def _without_batch(value: Any, axes: int) -> Array | None:
    """A tensor of numbers with this many axes, not counting leading ones of size 1."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "iuf" or value.ndim < axes:
        return None
    is_one_frame = all(size == 1 for size in value.shape[:-axes])
    return value.reshape(value.shape[-axes:]) if is_one_frame else None


def _choose(
    tensors: Mapping[str, Any], axes: int, fits: Callable[[Array], bool], word: str
) -> dict[str, Array]:
    """The tensors that fit; of several, those with `word` in their name, if any has it."""
    arrays = {name: _without_batch(value, axes) for name, value in tensors.items()}
    fitting = {name: array for name, array in arrays.items() if array is not None and fits(array)}
    return {name: array for name, array in fitting.items() if word in name.lower()} or fitting


def _the_rows(tensors: Mapping[str, Any], columns: int, word: str, what: str) -> Array:
    def fits(rows: Array) -> bool:
        return rows.dtype.kind == "f" and rows.shape[1] >= columns

    chosen = _choose(tensors, 2, fits, word)
    if len(chosen) != 1:
        found = " and ".join(map(repr, chosen)) or "none"
        raise Error(
            f"--picture needs one {what}, as floats [N, {columns} or more]. Of several, it takes "
            f"the one with {word!r} in its name. Here it found {found}"
        )
    return next(iter(chosen.values())).astype(np.float64)


def _labels(results: Mapping[str, Any], count: int) -> Array | None:
    def fits(labels: Array) -> bool:
        return labels.dtype.kind != "f" and len(labels) == count

    chosen = _choose(results, 1, fits, "label")
    return next(iter(chosen.values())) if len(chosen) == 1 else None


def _view_of(points: Array, boxes: Array) -> tuple[TopView, float]:
    """A view of nearly all the points and the boxes near them, and its width.

    Stray points and boxes are left out, since they would shrink the rest.
    """
    finite = points[np.isfinite(points[:, :2]).all(axis=1), :2]
    least, greatest = (
        np.percentile(finite, (0.5, 99.5), axis=0) if len(finite) else np.zeros((2, 2))
    )
    span, centres = (greatest - least).max(), boxes[:, :2]
    is_near = ((centres > least - span) & (centres < greatest + span)).all(axis=1)
    shown = np.vstack([least, greatest, centres[is_near]])
    least, greatest = shown.min(axis=0), shown.max(axis=0)
    reach = max(0.55 * (greatest - least).max(), _LEAST_REACH)
    return TopView(_SIDE, reach, (least + greatest) / 2), 2 * reach


def write_picture(path: Path, feed: Mapping[str, Array], results: Mapping[str, Any]) -> None:
    points = _the_rows(feed, 3, "point", "input with a sweep")
    boxes = _the_rows(results, 7, "box", "output with boxes")
    labels = _labels(results, len(boxes))

    view, width = _view_of(points, boxes)
    view.plot(points)
    view.mark_lidar()
    view.mark(boxes, np.zeros(len(boxes), int) if labels is None else labels)
    shown = [] if labels is None else np.unique(labels)[:_MOST_IN_LEGEND].tolist()
    title = f"{len(boxes)} boxes; {width:.0f} m across, with x to the right and y up"
    view.legend({title: INK} | {f"label {label}": colour(label) for label in shown})
    with staged(path) as temporary:
        view.image.save(temporary, "PNG")
