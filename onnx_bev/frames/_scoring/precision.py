"""The average precision of one class, at one difficulty, by one kind of overlap.

Labels choose their results in the order of their file. A label that is too hard, or a result that
is too small, is ignored: it takes a partner, and the pair then counts for nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx_bev._opdef import Array

RECALL_POINTS = 40


class Contest(NamedTuple):
    """One frame's labels and results, without those of other classes."""

    overlaps: Array
    """`[labels, results]`, and 0 where the overlap is too small for a match."""
    label_counts: Array
    """False for a label that is ignored."""
    result_counts: Array
    scores: Array
    is_excused: Array
    """Whether a result is no false alarm even without a label."""


def average_precision(contests: Sequence[Contest]) -> float:
    """In per cent."""
    labels = sum(int(contest.label_counts.sum()) for contest in contests)
    thresholds = _thresholds([score for item in contests for score in _hit_scores(item)], labels)
    if not len(thresholds):
        return 0.0
    hits, false_alarms = np.sum([_outcomes(contest, thresholds) for contest in contests], axis=0)
    precision = hits / np.maximum(hits + false_alarms, 1)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    # The first threshold stands for the recall 0, which is not one of the 40.
    return float(100 * best_from_here[1:].sum() / RECALL_POINTS)


def _hit_scores(contest: Contest) -> list[float]:
    """The scores of the hits, if each label takes the result with the best score."""
    is_free, scores = np.ones(len(contest.scores), bool), []
    for overlaps, counts in zip(contest.overlaps, contest.label_counts, strict=True):
        (candidates,) = np.nonzero(is_free & (overlaps > 0))
        if len(candidates):
            taken = candidates[contest.scores[candidates].argmax()]
            is_free[taken] = False
            if counts and contest.result_counts[taken]:
                scores.append(contest.scores[taken])
    return scores


def _thresholds(hit_scores: Sequence[float], labels: int) -> Array:
    """The scores at which the recall is nearest to 0, 1/40, 2/40 and so on. Each serves once."""
    thresholds, wanted = [], 0.0
    for hits, score in enumerate(sorted(hit_scores, reverse=True), 1):
        next_is_nearer = (hits + 1) / labels - wanted < wanted - hits / labels
        if hits == len(hit_scores) or not next_is_nearer:
            thresholds.append(score)
            wanted += 1 / RECALL_POINTS
    return np.array(thresholds)


def _outcomes(contest: Contest, thresholds: Array) -> tuple[Array, Array]:
    """The hits and the false alarms at each threshold, if each label takes its closest result.

    An ignored result is neither, and a label prefers any other to it. So it plays no part here.
    """
    is_free = (contest.scores >= thresholds[:, None]) & contest.result_counts
    hits = np.zeros(len(thresholds), np.int64)
    for label in np.flatnonzero(contest.overlaps.any(axis=1)):
        offers = contest.overlaps[label] * is_free
        (matched,) = np.nonzero(offers.any(axis=1))
        is_free[matched, offers[matched].argmax(axis=1)] = False
        hits[matched] += contest.label_counts[label]
    return hits, (is_free & ~contest.is_excused).sum(axis=1)
