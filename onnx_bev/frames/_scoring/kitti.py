"""`score_kitti`: which frames, labels and results take part."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev.frames._readers.files import visible_files, with_suffix
from onnx_bev.frames._readers.kitti_labels import read_objects
from onnx_bev.frames._readers.splits import read_split
from onnx_bev.frames._scoring.overlaps import KINDS, ious, share_in_dont_care
from onnx_bev.frames._scoring.precision import Contest, average_precision

Scores = dict[str, dict[str, list[float]]]


class _Class(NamedTuple):
    name: str
    least_iou: float
    """A match needs more."""
    similar: str = ""
    """A class whose labels are ignored, so that taking one for this class is no false alarm."""


class _Difficulty(NamedTuple):
    least_height: float
    """Of the 2-D box, in pixels."""
    most_occlusion: int
    most_truncation: float


CLASSES = (
    _Class("Car", 0.7, "Van"),
    _Class("Pedestrian", 0.5, "Person_sitting"),
    _Class("Cyclist", 0.5),
)
DIFFICULTIES = {
    "easy": _Difficulty(40, 0, 0.15),
    "moderate": _Difficulty(25, 1, 0.3),
    "hard": _Difficulty(25, 2, 0.5),
}


def score_kitti(
    results: str | os.PathLike[str],
    labels: str | os.PathLike[str],
    *,
    split: str | os.PathLike[str] | None = None,
) -> Scores:
    """KITTI's average precision at 40 recall points, as `onnx-bev score` gives it.

    Args:
        results: A folder with a text file of KITTI's result lines for each frame.
        labels: A folder of KITTI's labels, such as `training/label_2`.
        split: A text file that lists the frames to score, each of which must have results. By
            default all frames with results are scored, with a warning if others have labels.

    Returns:
        For "Car", "Pedestrian" and "Cyclist", and under each for "2d", "bev" and "3d", the per
        cents for easy, moderate and hard.

    Raises:
        InputError: A file is missing, or does not hold KITTI's lines.
    """
    folders = Path(results).expanduser(), Path(labels).expanduser()
    chosen = None if split is None else Path(split).expanduser()
    return score_files(paired_files(*folders, chosen, warnings.warn))


def paired_files(
    results: Path, labels: Path, split: Path | None, warn: Callable[[str], None]
) -> list[tuple[Path, Path]]:
    """The file of results and the file of labels for each frame that is scored."""
    result_files, label_files = _text_files(results), _text_files(labels)
    if split is not None:
        chosen = read_split(split)
        chosen.require_in(result_files, results)
        chosen.require_in(label_files, labels)
        return [(result_files[name], label_files[name]) for name in chosen.names]
    if unlabelled := sorted(result_files.keys() - label_files.keys()):
        raise InputError(
            f"{labels} has no labels for {result_files[unlabelled[0]]}. Give the results first, "
            "and then the labels"
        )
    if without := sorted(label_files.keys() - result_files.keys()):
        warn(
            f"{len(without)} of the {len(label_files)} labelled frames have no results and are "
            f"not scored, such as {without[0]}"
        )
    return [(file, label_files[name]) for name, file in result_files.items()]


def _text_files(folder: Path) -> dict[str, Path]:
    files = with_suffix(visible_files(folder), (".txt",))
    if not files:
        raise InputError(
            f"{folder} holds no .txt file of KITTI's lines. Results come from "
            "`run --format kitti`, and labels lie in a folder such as kitti/training/label_2"
        )
    return {file.stem: file for file in files}


def score_files(pairs: Sequence[tuple[Path, Path]]) -> Scores:
    frames = [_ScoredFrame(*pair) for pair in pairs]

    def score(wanted: _Class, kind: str, difficulty: _Difficulty) -> float:
        return average_precision([frame.contest(wanted, kind, difficulty) for frame in frames])

    return {
        wanted.name: {
            kind: [score(wanted, kind, difficulty) for difficulty in DIFFICULTIES.values()]
            for kind in KINDS
        }
        for wanted in CLASSES
    }


class _ScoredFrame:
    def __init__(self, result_file: Path, label_file: Path) -> None:
        results = read_objects(result_file, needs_scores=True)
        self._labels = labels = read_objects(label_file)
        self._scores = results.scores
        self._ious = ious(labels, results)
        self._share_in_dont_care = share_in_dont_care(labels, results)
        self._label_names, self._result_names = map(np.char.lower, (labels.names, results.names))
        self._label_heights = labels.rectangles[:, 3] - labels.rectangles[:, 1]
        self._result_heights = abs(results.rectangles[:, 3] - results.rectangles[:, 1])

    def contest(self, wanted: _Class, kind: str, difficulty: _Difficulty) -> Contest:
        is_of_class = self._label_names == wanted.name.lower()
        is_easy_enough = (
            (self._label_heights > difficulty.least_height)
            & (self._labels.occlusion <= difficulty.most_occlusion)
            & (self._labels.truncation <= difficulty.most_truncation)
        )
        labels = is_of_class | (self._label_names == wanted.similar.lower())
        # A result that is too small takes part whatever its class, as in KITTI's own evaluator.
        is_too_small = self._result_heights < difficulty.least_height
        results = is_too_small | (self._result_names == wanted.name.lower())
        overlaps = self._ious[kind][labels][:, results]
        return Contest(
            overlaps * (overlaps > wanted.least_iou),
            label_counts=(is_of_class & is_easy_enough)[labels],
            result_counts=~is_too_small[results],
            scores=self._scores[results],
            # DontCare marks a region of the image, and has no 3-D box.
            is_excused=(self._share_in_dont_care[results] > wanted.least_iou) & (kind == "2d"),
        )
