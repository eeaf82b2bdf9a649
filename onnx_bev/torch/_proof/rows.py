"""Comparing outputs whose rows belong together and may come in any order, such as boxes.

A row that only one side has is excused if `perturbing` shows it to be unsettled: it comes and goes
in PyTorch too, as a box does whose score lies on a threshold.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx_bev._comparing import Tolerance, errors
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev.torch._proof.comparison import Outcome, PerturbedRuns
from onnx_bev.torch._proof.elements import LEAST_ALLOWANCE, typical_size

_NEAR_AND_FAR = (1e-4, 1e-2)
"""Two rows are twins if every column agrees to this share of its typical size. The near ones are
paired first, so that a row without a twin cannot take its neighbour's."""
_MOST_UNSETTLED_PER_MATCH = 5
_FOLLOW_TIES = 4
"""In NMS a tie decides further rows, in more ways than a few runs can show. So for this many lost
rows that are seen to be unsettled, one more is excused."""
_NO_TWIN = -1


def misfit(outputs: Sequence[Array]) -> str:
    """Why these outputs have no rows in common, if so."""
    if all(output.ndim and len(output) == len(outputs[0]) for output in outputs):
        return ""
    return f"the shapes {', '.join(show(output.shape) for output in outputs)} share no first axis"


def _as_tables(outputs: Sequence[Array]) -> list[Array]:
    return [output.reshape(len(output), math.prod(output.shape[1:])) for output in outputs]


def _joined(outputs: Sequence[Array]) -> Array:
    return np.hstack(_as_tables(outputs), dtype=np.float64)


def _twins(rows: Array, others: Array, scales: Array) -> Array:
    """For each row, the number of its twin among `others`. A column of scale 0 must be equal."""
    twins, is_free = np.full(len(rows), _NO_TWIN), np.ones(len(others), bool)
    if not rows.size or not others.size:
        return twins
    # Only the rows near in one column are tried, so the one with most values is the best.
    key = np.argmax([len(np.unique(column)) for column in rows.T])
    order = np.argsort(others[:, key])
    keys = others[order, key]
    for share in _NEAR_AND_FAR:
        for number in np.flatnonzero(twins == _NO_TWIN):
            row = rows[number]
            sizes = np.nan_to_num(np.abs(row), nan=0, posinf=0)
            reach = share * np.where(scales > 0, np.maximum(scales, sizes), 0)
            first = keys.searchsorted(row[key] - reach[key])
            near = order[first : keys.searchsorted(row[key] + reach[key], "right")]
            near = near[is_free[near]]
            distances = errors(others[near], row)
            near, distances = (part[(distances <= reach).all(1)] for part in (near, distances))
            if len(near):
                twins[number] = near[distances.sum(1).argmin()]
                is_free[twins[number]] = False
    return twins


class _Pairing:
    """The file's rows against PyTorch's, and what perturbed runs have explained so far."""

    def __init__(
        self,
        results: Sequence[Array],
        expected: Sequence[Array],
        tolerance: Tolerance,
        least: float,
    ) -> None:
        self._found, self._wanted = _joined(results), _joined(expected)
        tables = _as_tables(expected)
        is_float = np.concatenate([[table.dtype.kind == "f"] * table.shape[1] for table in tables])
        self._scales = is_float * [typical_size(column) for column in self._wanted.T]
        if tolerance.atol is not None:  # rows within the user's tolerance are twins in any case
            self._scales = np.maximum(self._scales, tolerance.atol / _NEAR_AND_FAR[-1])

        self._twins = _twins(self._wanted, self._found, self._scales)
        self._is_paired = self._twins != _NO_TWIN
        self._errors = np.zeros_like(self._wanted)
        paired = self._found[self._twins[self._is_paired]]
        self._errors[self._is_paired] = errors(paired, self._wanted[self._is_paired])

        self._atol_is_fixed = tolerance.atol is not None
        relative = tolerance._replace(atol=0)
        self._relative = np.hstack([relative.limits(table, table) for table in tables])
        self._allowance = np.full_like(
            self._wanted, tolerance.atol if self._atol_is_fixed else least
        )
        self._is_lost = ~self._is_paired
        self._is_added = ~np.isin(np.arange(len(self._found)), self._twins)
        self._unpaired = int(self._is_lost.sum() + self._is_added.sum())

    def learn_from(self, perturbed: Sequence[Array]) -> None:
        rows = _joined(perturbed)
        twins = _twins(self._wanted, rows, self._scales)
        stays = twins != _NO_TWIN
        self._is_lost &= stays
        newcomers = np.delete(rows, twins[stays], axis=0)
        self._is_added &= _twins(self._found, newcomers, self._scales) == _NO_TWIN
        if not self._atol_is_fixed:
            moved = np.full_like(self._wanted, np.inf)
            moved[stays] = errors(rows[twins[stays]], self._wanted[stays])
            self._allowance = np.maximum(self._allowance, moved)

    def problem(self) -> str:
        """What is not explained yet."""
        if np.isnan(self._found).any() and not np.isnan(self._wanted).any():
            return "it gives NaN, where PyTorch gives none"  # which no rounding excuses
        lost, added = np.flatnonzero(self._is_lost), np.flatnonzero(self._is_added)
        unpaired = (~self._is_paired).sum()
        following = (unpaired - len(lost)) // _FOLLOW_TIES
        if len(lost) > following:
            count = f"{len(lost)} of PyTorch's {len(self._wanted)} rows"
            return f"{count} are lost or moved, such as {_text(self._wanted[lost[0]])}"
        # When one row drops out of the best k, or no longer suppresses another, that one comes in.
        if len(added) > unpaired + following:
            count = f"{len(added)} of its {len(self._found)} rows"
            return f"{count} are not among PyTorch's, such as {_text(self._found[added[0]])}"
        moved = np.flatnonzero((self._errors > self._relative + self._allowance).any(1))
        if len(moved):
            row, twin = self._wanted[moved[0]], self._found[self._twins[moved[0]]]
            count = f"{len(moved)} of {len(self._wanted)} rows are past the tolerance"
            return f"{count}, such as {_text(twin)}, expected {_text(row)}"
        return ""

    def outcome(self) -> Outcome:
        matched, largest_error = int(self._is_paired.sum()), float(self._errors.max(initial=0))
        outcome = Outcome(matched, self._unpaired, largest_error)
        if problem := self.problem():
            outcome.problem = f"its outputs differ: {problem}"
        elif self._unpaired > _MOST_UNSETTLED_PER_MATCH * (matched + 1):
            outcome.problem = f"ties decide {self._unpaired} rows, and only {matched} are compared"
            outcome.cause = "Are the weights trained, and the inputs in the units that they expect?"
        return outcome


def _text(row: Array) -> str:
    return f"[{', '.join(f'{number:.6g}' for number in row[:12])}{', ...' * (len(row) > 12)}]"


def _other_shapes(results: Sequence[Array], expected: Sequence[Array]) -> str:
    for result, wanted in zip(results, expected, strict=True):
        if result.shape[1:] != wanted.shape[1:]:
            return f"one is {show(result.shape)}, expected {show(wanted.shape)}"
    return ""


@dataclass
class RowsInAnyOrder:
    """Pairs the file's rows with PyTorch's, across all outputs."""

    tolerance: Tolerance
    least_allowance: float = LEAST_ALLOWANCE
    """An error up to this needs no explaining."""

    def compare(
        self, results: Mapping[str, Array], expected: Sequence[Array], perturbed: PerturbedRuns
    ) -> Outcome:
        found = list(results.values())
        if problem := misfit(found) or _other_shapes(found, expected):
            return Outcome(problem=f"its outputs differ: {problem}")
        pairing = _Pairing(found, expected, self.tolerance, self.least_allowance)
        runs = filter(None, perturbed())
        while pairing.problem() and (run := next(runs, None)):
            pairing.learn_from(run)
        return pairing.outcome()
