"""What the proof asks of a way to compare a file's outputs with PyTorch's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from onnx_bev._comparing import Tolerance
from onnx_bev._opdef import Array

PerturbedRuns = Callable[[], Iterable[Sequence[Array] | None]]
"""Gives PyTorch's outputs under `perturbing`, or None for a run that failed. Each run is made only
when it is read."""

_SLACK = 5
"""A whole network gathers more rounding than one operator, for which the tolerances are made."""


def network_tolerance(rtol: float | None = None, atol: float | None = None) -> Tolerance:
    return Tolerance(rtol, atol, _SLACK)


@dataclass
class Outcome:
    """How a file did on one example."""

    matched: int = 0
    """The rows that both sides have, where rows are compared."""
    unsettled: int = 0
    """The rows that only one side has, and that rounding explains."""
    largest_error: float = 0.0
    problem: str = ""
    """How the outputs differ, if rounding does not explain that."""
    cause: str = ""
    """A sentence on why, if the values themselves tell."""


class Comparison(Protocol):
    tolerance: Tolerance

    def compare(
        self, results: Mapping[str, Array], expected: Sequence[Array], perturbed: PerturbedRuns
    ) -> Outcome:
        """Compare all outputs of one example. The results are in the same order as `expected`."""
