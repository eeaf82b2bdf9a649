"""Deciding whether a file's output differs from PyTorch's by more than rounding.

Each element may be off by a share of its own size, and by as much as `perturbing` moves it. So a
mask's -1e4 gives its neighbours no room, and a sum that cancels gets enough.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx_bev._comparing import Tolerance, Verdict, compare
from onnx_bev._opdef import Array
from onnx_bev.torch._proof.comparison import Outcome, PerturbedRuns

LEAST_ALLOWANCE = 1e-6
_SHARE_OF_TYPICAL = 1e-4
_FEW = 1e-4
"""A wrong constant or a wrong operation spoils a larger share of an output than this."""


def typical_size(values: Array) -> float:
    """The middle of the distinct sizes, or 1 if that is more. A mask's many copies count once."""
    sizes = np.unique(np.abs(values[np.isfinite(values)].astype(np.float64)))
    return max(1.0, float(sizes[(len(sizes) - 1) // 2])) if len(sizes) else 1.0


def _movement(perturbed: Array | None, expected: Array) -> Array | float:
    """How far a perturbed run moved each element. A guess, if it failed or found other rows."""
    if perturbed is None or perturbed.shape != expected.shape:
        return _SHARE_OF_TYPICAL * typical_size(expected)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(perturbed.astype(np.float64) - expected), nan=0, posinf=0)


def _judge(
    result: Array, expected: Array, tolerance: Tolerance, perturbed: Iterable[Array | None]
) -> Verdict:
    """Compare one output. `perturbed` has it from other runs, and is read only as needed."""
    # Perturbing can tip a tie, which moves elements far. So the largest value sets a limit.
    verdict = compare(result, expected, tolerance)
    if not verdict.agrees or tolerance.atol is not None or expected.dtype.kind != "f":
        return verdict
    allowance = np.full(expected.shape, LEAST_ALLOWANCE)
    for other in itertools.chain([expected], perturbed):
        allowance = np.maximum(allowance, _movement(other, expected))
        verdict = compare(result, expected, tolerance._replace(atol=allowance))
        if verdict.agrees:
            break
    return verdict


def _cause_in_the_values(
    result: Array, expected: Array, verdict: Verdict, tolerance: Tolerance
) -> str:
    if np.isfinite(expected).all() and not np.isfinite(result).all():
        return "Likely cause: an epsilon was optimised away, or a division met a zero."
    in_order = _judge(np.sort(result, None), np.sort(expected, None), tolerance, ())
    if in_order.agrees or verdict.share_wrong < _FEW:
        return (
            "Likely cause: rounding decided a near tie in a sort, an argmax or a floor. If the "
            "rows' order does not matter, pass unordered=True; or else try another example."
        )
    return ""


@dataclass
class ElementsInPlace:
    """Compares each element of each output with the one in the same place."""

    tolerance: Tolerance

    def compare(
        self, results: Mapping[str, Array], expected: Sequence[Array], perturbed: PerturbedRuns
    ) -> Outcome:
        for slot, (name, result) in enumerate(results.items()):
            others = (None if run is None else run[slot] for run in perturbed())
            verdict = _judge(result, expected[slot], self.tolerance, others)
            if not verdict.agrees:
                cause = _cause_in_the_values(result, expected[slot], verdict, self.tolerance)
                return Outcome(problem=f"output {name!r} differs: {verdict.text}", cause=cause)
        return Outcome()
