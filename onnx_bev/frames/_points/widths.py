"""Telling from the values alone how many columns a sweep has.

Columns differ: x spans tens of metres, z a few, and an intensity is never negative. So in a file of
5 columns, a value's position modulo 5 says much about its size, and its position modulo 4 nothing.
That holds in any order of the points, and for any part of a sweep.
"""

from __future__ import annotations

import numpy as np

from onnx_bev._opdef import Array

_WIDTHS = range(3, 13)
_SAMPLES = 8192
_SIZE_CLASSES = 8
_CLEARLY_MORE = 1.1
_NEARLY_AS_MUCH = 0.9


def likely_width(values: Array, assumed: int) -> int:
    """The number of columns that the flat `values` have: `assumed`, unless they show another."""
    if assumed not in _WIDTHS:
        return assumed
    sample = _Sample(values)
    best = None
    for width in _WIDTHS:
        if len(values) % width == 0 and sample.is_better(width, than=best):
            best = width
    if best is None:
        return assumed
    if len(values) % assumed:
        return best
    if assumed % best == 0:  # as for two points of x, y and z in each row of 6
        columns_repeat = sample.evidence(best) >= _NEARLY_AS_MUCH * sample.evidence(assumed)
        return best if columns_repeat else assumed
    return best if sample.is_better(best, than=assumed) else assumed


class _Sample:
    """Some of a file's values, each with its position and its rank among `_SIZE_CLASSES` sizes."""

    def __init__(self, values: Array) -> None:
        self._positions = np.arange(min(len(values), _SAMPLES))
        if len(values) > _SAMPLES:  # a fixed stride could meet the same column every time
            self._positions = np.random.default_rng(0).choice(len(values), _SAMPLES, replace=False)
        self._positions = self._positions[np.isfinite(values[self._positions])]
        self._values = values[self._positions]
        step = len(self._values) // _SIZE_CLASSES + 1
        edges = np.sort(self._values)[step::step]
        self._sizes = np.searchsorted(edges, self._values)

    def evidence(self, width: int) -> float:
        """How much the columns differ at this width, as a G statistic. 0 if chance explains it."""
        cells = self._positions % width * _SIZE_CLASSES + self._sizes
        counts = np.bincount(cells, minlength=width * _SIZE_CLASSES).reshape(width, -1)
        by_chance = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
        seen = counts > 0
        statistic = 2 * (counts[seen] * np.log(counts[seen] / by_chance[seen])).sum()
        # Chance gives about the degrees of freedom, and beyond this bound under once in 10^9.
        freedom = (width - 1) * (_SIZE_CLASSES - 1)
        return float(statistic - freedom) if statistic > 2 * freedom + 45 else 0.0

    def is_better(self, width: int, than: int | None) -> bool:
        if than is None:
            return self.evidence(width) > 0
        if self.evidence(width) <= _CLEARLY_MORE * self.evidence(than):
            return False
        return width % than != 0 or self._has_attributes_after(than, width)

    def _has_attributes_after(self, part: int, width: int) -> bool:
        """Whether a row of `width` values is one point, and not several of `part` values each.

        A sweep can alternate between lasers or returns, so that its points differ in pairs. But
        then each starts with a position, and not with such values as an intensity or a colour.
        """
        columns = [self._values[self._positions % width == place] for place in range(width)]
        first, *others = (columns[start : start + 3] for start in range(0, width, part))
        return not _are_attributes(first) and any(map(_are_attributes, others))


def _are_attributes(columns: list[Array]) -> bool:
    """Whether three columns cannot be x, y and z. All zeros can: a return that is missing."""
    are_whole = np.array([not (column % 1).any() for column in columns])
    are_positive = np.array([(column >= 0).all() for column in columns])
    are_small = np.array([(column <= 1).sum() >= 0.95 * len(column) for column in columns])
    are_shares = are_positive & are_small
    has_values = any(column.any() for column in columns)
    return bool(
        has_values and (are_whole | are_positive).all() and sum(are_whole | are_shares) >= 2
    )
