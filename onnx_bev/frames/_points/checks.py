"""What a detector's points must be like, once they have its columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx_bev._detector_info import Column, PointFormat
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._advice import NeedsArguments
from onnx_bev.frames._points import ranges
from onnx_bev.frames._points.formulas import ZERO, Formula, as_text

_HARDLY_ANY = 0.01


def without_non_finite(
    points: Array, point_format: PointFormat, notes: list[str], warnings: list[str]
) -> Array:
    """One NaN can cost a detector all of its boxes.

    A beam that hits nothing often has a NaN position, so that is a note, and any other a warning.
    """
    is_finite = np.isfinite(points)
    if is_finite.all():
        return points
    is_kept = is_finite.all(axis=1)
    has_position = is_finite[:, :3].all(axis=1)
    by_name = zip(point_format.columns, is_finite[has_position].T, strict=True)
    names = [name for name, column in by_name if not column.all()]
    what = " or ".join(names if has_position.all() else ["position", *names])
    if not is_kept.any():
        raise InputError(f"all of its {len(points)} points have NaN or infinity as their {what}")
    count = np.count_nonzero(~is_kept)
    line = f"left out {count} of {len(points)} points, with NaN or infinity as their {what}"
    (warnings if names else notes).append(line)
    return points[is_kept]


def refuse_raw_intensity(points: Array) -> None:
    if (points[:, 3] > 1).any():
        raise InputError(
            "its intensity is Waymo's raw one, and the release that exported this detector left "
            "the tanh of it out of the file; export the detector again"
        )


def refuse_other_units(
    points: Array, formulas: Sequence[Formula], point_format: PointFormat, known: Sequence[Column]
) -> None:
    misfits = ranges.misfits(points, point_format, known)
    if not misfits:
        return
    mended = list(formulas)
    for place, _, times, over, plus in misfits:
        mended[place] = Formula(formulas[place].field, times, over, plus)
    if any(misfit.plus for misfit in misfits):
        remedy = "Subtract the lidar's own position, as in"
    elif all(misfit.times != misfit.over for misfit in misfits):
        remedy = "If only the units differ, pass"
    else:
        remedy = "Scale or replace it, or take it as it is with"
    problems = dict.fromkeys(misfit.problem for misfit in misfits)
    raise NeedsArguments("; ".join(problems), remedy, {"fields": as_text(mended)})


def refuse_wrong_ages(
    points: Array, formulas: Sequence[Formula], point_format: PointFormat
) -> None:
    if misfit := ranges.age_misfit(points, point_format):
        mended = [*formulas[: misfit.place], ZERO, *formulas[misfit.place + 1 :]]
        remedy = "Scale or shift the ages of joined sweeps. For a single sweep, pass"
        raise NeedsArguments(misfit.problem, remedy, {"fields": as_text(mended)})


def grid_warnings(points: Array, point_format: PointFormat) -> list[str]:
    """A line if the detector sees none of the points, or hardly any."""
    if not len(points):
        return ["it has no points"]
    if point_format.grid_range is None:
        return []
    least, greatest = np.reshape(point_format.grid_range, (2, 3))
    inside = ranges.count_inside(points, least, greatest)
    if inside >= _HARDLY_ANY * len(points):
        return []
    grid = ", ".join(
        f"{axis} from {low:g} to {high:g}"
        for axis, low, high in zip("xyz", least, greatest, strict=True)
    )
    middle = ", ".join(f"{value:.1f}" for value in np.median(points[:, :3], axis=0))
    return [
        f"{f'only {inside}' if inside else 'none'} of its {len(points)} points are in the "
        f"detector's grid, which has {grid}; they lie around ({middle})"
    ]
