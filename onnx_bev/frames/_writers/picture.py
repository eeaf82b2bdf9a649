"""Finding the sweep and the boxes among a run's tensors, and drawing them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL.PngImagePlugin import PngInfo

from onnx_bev._array_files import WRITER
from onnx_bev._errors import Error
from onnx_bev._files import staged
from onnx_bev._opdef import Array
from onnx_bev._text import escaped, one_line
from onnx_bev.frames._outputs import BOX_COLUMNS, BoxOutputs, class_name, float_rows
from onnx_bev.frames._writers.top_view import INK, Colour, TopView, colour

_SIDE = 1024
_LEAST_REACH = 1.0
_MOST_IN_LEGEND = 20
_MOST_CAPTIONS = 40
_LONGEST_NAME = 40


def _the_rows(tensors: Mapping[str, Any], columns: int, word: str, what: str) -> Array:
    chosen = float_rows(tensors, columns, word)
    if len(chosen) != 1:
        found = " and ".join(map(repr, chosen)) or "none"
        raise Error(
            f"a picture needs one {what}, as floats [N, {columns} or more]. Of several, it takes "
            f"the one with {word!r} in its name. Here it found {found}"
        )
    return next(iter(chosen.values())).astype(np.float64)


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


def _name(classes: Mapping[int, str], label: int) -> str:
    """The font has few letters beyond ASCII, and draws all the others as the same box."""
    return escaped(one_line(class_name(classes, label)), "ascii")[:_LONGEST_NAME]


def _legend(found: BoxOutputs, classes: Mapping[int, str]) -> dict[str, Colour]:
    counts = Counter([] if found.labels is None else found.labels.tolist())
    shown = sorted(counts.most_common(_MOST_IN_LEGEND))
    return {f"{_name(classes, label)}: {count}": colour(label) for label, count in shown}


def _caption_the_best(view: TopView, found: BoxOutputs, classes: Mapping[int, str]) -> None:
    if not classes or found.labels is None:
        return
    rows = np.arange(len(found.boxes)) if found.scores is None else np.argsort(-found.scores)
    for row in rows[:_MOST_CAPTIONS]:
        label = int(found.labels[row])
        view.caption(found.boxes[row], _name(classes, label), colour(label))


def write_picture(
    path: Path, feed: Mapping[str, Array], results: Mapping[str, Any], classes: Mapping[int, str]
) -> None:
    points = _the_rows(feed, 3, "point", "input with a sweep")
    boxes = _the_rows(results, BOX_COLUMNS, "box", "output with boxes")
    found = BoxOutputs.around(boxes, results)

    view, width = _view_of(points, boxes)
    view.plot(points)
    view.mark_lidar()
    view.mark(boxes, np.zeros(len(boxes), int) if found.labels is None else found.labels)
    _caption_the_best(view, found, classes)
    title = f"{len(boxes)} boxes; {width:.0f} m across, with x to the right and y up"
    view.legend({title: INK} | _legend(found, classes))
    text = PngInfo()
    text.add_text("Software", WRITER)
    with staged(path) as temporary:
        view.image.save(temporary, "PNG", pnginfo=text)
