"""Noticing a sweep whose units are not those of the examples that a detector was exported with."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_bev._detector_info import Column
from onnx_bev._opdef import Array

_MARGIN = 3
"""A value is far outside a range if it is this many of its widths away."""
_LEAST_WIDTH = 1.0
"""A column may have been constant in the examples, as the time is in a single sweep."""
_LEAST_POINTS_TO_JUDGE_SCALE = 100


def range_warnings(points: Array, columns: Sequence[Column]) -> dict[str, str]:
    """A line for each column that is far from its range in the examples, by the column's name."""
    warnings = {}
    for place, (column, values) in enumerate(zip(columns, points.T, strict=False)):
        finite = values[np.isfinite(values)].astype(np.float64)
        # A lidar that sees farther does no harm, so a coordinate is judged by most of its points.
        allowed_share = 0.5 if place < 3 else 0.01
        is_far = _count_far_outside(finite, column) > allowed_share * len(finite)
        if is_far or (place >= 3 and _is_scaled_to_one(finite, column)):
            warnings[column.name] = (
                f"warning: column {column.name!r} runs from {finite.min():.4g} to "
                f"{finite.max():.4g}, but from {column.least:.4g} to {column.greatest:.4g} in the "
                "model's examples; --fields can scale it or fill it, and --columns says how many "
                "a .bin file has"
            )
    return warnings


def _count_far_outside(values: Array, column: Column) -> int:
    margin = _MARGIN * max(column.greatest - column.least, _LEAST_WIDTH)
    return int(((values < column.least - margin) | (values > column.greatest + margin)).sum())


def _is_scaled_to_one(values: Array, column: Column) -> bool:
    """An intensity up to 1 lies inside a range up to 255, and is just as wrong as the reverse."""
    if len(values) < _LEAST_POINTS_TO_JUDGE_SCALE or column.least < 0 or column.greatest < 100:
        return False
    return bool(0 <= values.min() < values.max() <= 1)
