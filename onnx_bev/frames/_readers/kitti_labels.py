"""KITTI's text files of objects, which hold labels or results."""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnx_bev._array_files import reading
from onnx_bev._opdef import Array

_NUMBERS = 14
"""In a label's line, after the name. A result's has a score too."""


class KittiObjects(NamedTuple):
    """Positions are in the rectified camera's frame: x to the right, y down and z ahead."""

    names: Array
    truncation: Array
    occlusion: Array
    rectangles: Array
    """`[n, 4]`: left, top, right and bottom, in pixels."""
    sizes: Array
    """`[n, 3]`: height, width and length."""
    bottoms: Array
    """`[n, 3]`: the middle of each box's bottom."""
    rotations: Array
    """About y. At 0, the length lies along x."""
    scores: Array


def read_objects(path: Path, needs_scores: bool = False) -> KittiObjects:
    """A line without a score gets 1."""
    with reading(path):
        lines = enumerate(path.read_text("utf-8-sig").splitlines(), 1)
        rows = {number: words for number, line in lines if (words := line.split())}
        numbers = [_numbers(number, words[1:], needs_scores) for number, words in rows.items()]
    table = np.reshape(numbers, (len(rows), _NUMBERS + 1))
    return KittiObjects(
        names=np.array([words[0] for words in rows.values()], str),
        truncation=table[:, 0],
        occlusion=table[:, 1],
        rectangles=table[:, 3:7],
        sizes=table[:, 7:10],
        bottoms=table[:, 10:13],
        rotations=table[:, 13],
        scores=table[:, 14],
    )


def _numbers(line: int, words: list[str], needs_score: bool) -> list[float]:
    if len(words) == _NUMBERS and needs_score:
        raise ValueError(f"line {line} has no score, so it is a label and not a result")
    if len(words) not in (_NUMBERS, _NUMBERS + 1):
        raise ValueError(f"line {line} has {len(words) + 1} values, and KITTI's have 15 or 16")
    try:
        numbers = [float(word) for word in words]
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from None
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"line {line} has a number that is not finite")
    return [*numbers, 1.0][: _NUMBERS + 1]
