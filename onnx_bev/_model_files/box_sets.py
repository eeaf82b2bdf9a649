"""Comparing a detector's boxes with stored ones, as sets."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from onnx_bev._comparing import Tolerance, Verdict, errors
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show

_YAW = 6
_LONGEST_ROW = 12


def compare_boxes(
    results: Mapping[str, Array], expected: Mapping[str, Array], tolerance: Tolerance
) -> Verdict:
    """Whether each expected box has a found one of its own, within the tolerance, and none is left.

    Both have the boxes first, and then any other outputs with a value for each box.
    """
    found, wanted = _tables(results), _tables(expected)
    if found[0].shape[1] != wanted[0].shape[1]:
        if wanted[0].size:
            shapes = show(found[0].shape), show(wanted[0].shape)
            return Verdict(False, "its shape is {}, expected {}".format(*shapes))
        wanted[0] = found[0][:0]
    if len(set(map(len, wanted))) > 1:
        return Verdict(False, "the expected outputs do not have a row for each box")
    # A tolerance in metres must not let one class pass for the next.
    limits = [
        tolerance.limits(ours, theirs) if ours.dtype.kind == "f" else np.zeros(theirs.shape)
        for ours, theirs in zip(found, wanted, strict=True)
    ]
    return _compare_rows(*(np.hstack(part, dtype=np.float64) for part in (found, wanted, limits)))


def _tables(outputs: Mapping[str, Array]) -> list[Array]:
    """A row for each box, without any batch axis."""
    boxes, *others = map(np.atleast_1d, outputs.values())
    rows = boxes.reshape(math.prod(boxes.shape[:-1]) if boxes.size else 0, boxes.shape[-1])
    return [rows, *(other.reshape(-1, 1) for other in others)]


def _compare_rows(found: Array, wanted: Array, limits: Array) -> Verdict:
    twins = _best_matching(_candidates(found, wanted, limits))
    lost = sorted(set(range(len(wanted))) - set(twins.values()))
    added = sorted(set(range(len(found))) - twins.keys())
    problems = []
    if lost:
        example = _text(wanted[lost[0]])
        problems.append(
            f"{len(lost)} of {len(wanted)} expected boxes are missing, such as {example}"
        )
    if added:
        example = _text(found[added[0]])
        problems.append(f"{len(added)} of its {len(found)} are not expected, such as {example}")
    if problems:
        return Verdict(False, "; ".join(problems))
    largest = max(
        (_errors(found[[ours]], wanted[row]).max() for ours, row in twins.items()), default=0
    )
    return Verdict(True, f"all {len(wanted)} boxes match, largest error {largest:.3g}", 0.0)


@np.errstate(invalid="ignore")
def _errors(rows: Array, row: Array) -> Array:
    """Yaws that differ by a whole turn are the same."""
    distances = errors(rows, row)
    beyond_turns = distances[:, _YAW] % (2 * np.pi)
    distances[:, _YAW] = np.fmin(
        distances[:, _YAW], np.minimum(beyond_turns, 2 * np.pi - beyond_turns)
    )
    return distances


def _candidates(found: Array, wanted: Array, limits: Array) -> list[list[int]]:
    """For each wanted row, the found ones within its limits, nearest first."""
    by_x = np.argsort(found[:, 0])
    xs, candidates = found[by_x, 0], []
    for row, limit in zip(wanted, limits, strict=True):
        near = by_x[
            xs.searchsorted(row[0] - limit[0]) : xs.searchsorted(row[0] + limit[0], "right")
        ]
        distances = _errors(found[near], row)
        fits = (distances <= limit).all(axis=1)
        candidates.append(near[fits][distances[fits].sum(axis=1).argsort()].tolist())
    return candidates


def _best_matching(candidates: Sequence[Sequence[int]]) -> dict[int, int]:
    """As many pairs as there can be, as the wanted row of each found one.

    If all of a row's candidates are taken, one of their owners may have a free candidate to move
    to, or an owner of that one's candidates, and so on. The search tries the shortest chains first.
    """
    owner: dict[int, int] = {}
    owned: dict[int, int] = {}
    for start in range(len(candidates)):
        asked_by: dict[int, int] = {}
        queue, free = deque([start]), None
        while queue and free is None:
            row = queue.popleft()
            new = [candidate for candidate in candidates[row] if candidate not in asked_by]
            asked_by |= dict.fromkeys(new, row)
            free = next((candidate for candidate in new if candidate not in owner), None)
            queue.extend(owner[candidate] for candidate in new if candidate in owner)
        while free is not None:
            row = asked_by[free]
            given_up = owned.get(row)
            owner[free], owned[row] = row, free
            free = given_up
    return owner


def _text(row: Array) -> str:
    numbers = ", ".join(f"{number:.6g}" for number in row[:_LONGEST_ROW])
    return f"[{numbers}{', ...' * (len(row) > _LONGEST_ROW)}]"
