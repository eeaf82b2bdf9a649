"""Deciding whether a result agrees with the one expected."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show


class Tolerance(NamedTuple):
    """An element may be off by `atol + rtol * |expected|`. None stands for the default."""

    rtol: float | None = None
    atol: float | Array | None = None
    """One for all elements, or one for each."""
    slack: float = 1
    """A factor on the defaults."""

    def limits(self, actual: Array, expected: Array) -> Array:
        """By default integers are exact, and the absolute part follows the largest float."""
        dtypes = (actual.dtype, expected.dtype)
        if actual.dtype.kind != "f":
            rtol, share = 0.0, 0.0
        elif np.float16 in dtypes:
            rtol, share = 2e-3, 2e-3
        else:
            rtol, share = 1e-4, 2e-5
        rtol, share = rtol * self.slack, share * self.slack
        sizes = np.nan_to_num(np.abs(expected.astype(np.float64)), nan=0, posinf=0)
        atol = share * sizes.max(initial=1) if self.atol is None else self.atol
        return atol + (rtol if self.rtol is None else self.rtol) * sizes


class Verdict(NamedTuple):
    agrees: bool
    text: str
    """The largest error and where it is, or why there is none to give."""
    share_wrong: float = 1.0
    """The share of the elements that are past the tolerance."""


def compare(actual: Any, expected: Array, tolerance: Tolerance = Tolerance()) -> Verdict:  # noqa: B008
    """Compare two results. NaN agrees with NaN, and an infinity with itself."""
    if not isinstance(actual, np.ndarray):
        return Verdict(False, "it is not a tensor")
    if actual.shape != expected.shape:
        return Verdict(False, f"its shape is {show(actual.shape)}, expected {show(expected.shape)}")
    if actual.dtype.kind not in "biuf" or expected.dtype.kind not in "biuf":
        same = actual.astype(str).tolist() == expected.astype(str).tolist()
        return Verdict(True, "the same", 0.0) if same else Verdict(False, "its values differ")

    distances = errors(actual, expected)
    excess = distances - tolerance.limits(actual, expected)
    text = f"largest error {distances.max(initial=0):.3g}"
    wrong = int((excess > 0).sum())
    if not wrong:
        return Verdict(True, text, 0.0)
    worst = np.unravel_index(excess.argmax(), excess.shape)
    return Verdict(
        False,
        f"{text}; {wrong} of {excess.size} elements are past the tolerance, "
        f"such as {actual[worst]!s} at {show(worst)}, expected {expected[worst]!s}",
        wrong / excess.size,
    )


def errors(actual: Array, expected: Array) -> Array:
    """How far each element is off. It is infinite where only one of the two is NaN."""
    same = (actual == expected) | ((actual != actual) & (expected != expected))
    with np.errstate(invalid="ignore"):
        distance = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
    # Two large integers may round to one float64, and still differ.
    least = 1.0 if actual.dtype.kind != "f" and expected.dtype.kind != "f" else 0.0
    distance = np.maximum(np.nan_to_num(distance, nan=np.inf, posinf=np.inf), least)
    return np.where(same, 0.0, distance)
