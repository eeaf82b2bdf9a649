"""Deciding whether a file's output differs from PyTorch's by more than rounding.

Each element may be off by a share of its own size, and by as much as shaking moves it (see
`shaking`). So a mask's -1e4 gives its neighbours no room, and a sum that cancels gets enough.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from onnx_bev._comparing import Tolerance, Verdict, compare
from onnx_bev._opdef import Array

LEAST_ALLOWANCE = 1e-6
_SHARE_OF_TYPICAL = 1e-4


def typical_size(values: Array) -> float:
    """The middle of the distinct sizes, or 1 if that is more. A mask's many copies count once."""
    sizes = np.unique(np.abs(values[np.isfinite(values)].astype(np.float64)))
    return max(1.0, float(sizes[(len(sizes) - 1) // 2])) if len(sizes) else 1.0


def movement(shaken: Array | None, expected: Array) -> Array | float:
    """How far a shaken run moved each element. A guess, if it failed or found other rows."""
    if shaken is None or shaken.shape != expected.shape:
        return _SHARE_OF_TYPICAL * typical_size(expected)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(shaken.astype(np.float64) - expected), nan=0, posinf=0)


def judge(
    result: Array, expected: Array, tolerance: Tolerance, shaken: Iterable[Array | None]
) -> Verdict:
    """Compare one output. `shaken` gives that output of shaken runs, and is read only as needed."""
    # Shaking can tip a tie, which moves elements far. So the output's largest value sets a limit.
    verdict = compare(result, expected, tolerance)
    if not verdict.agrees or tolerance.atol is not None or expected.dtype.kind != "f":
        return verdict
    allowance = np.full(expected.shape, LEAST_ALLOWANCE)
    for other in itertools.chain([expected], shaken):
        allowance = np.maximum(allowance, movement(other, expected))
        verdict = compare(result, expected, tolerance._replace(atol=allowance))
        if verdict.agrees:
            break
    return verdict
