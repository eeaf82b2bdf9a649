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

_HARDLY_ANY, _SOME = 0.01, 0.1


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
    elif any(misfit.times != misfit.over for misfit in misfits):
        remedy = "Check the order of its columns. If that is right, scale each, starting from"
    else:
        remedy = "Scale or replace it, or take it as it is with"
    problems = dict.fromkeys(misfit.problem for misfit in misfits)
    raise NeedsArguments("; ".join(problems), remedy, {"fields": as_text(mended)})


def unit_notes(
    points: Array, formulas: Sequence[Formula], point_format: PointFormat, known: Sequence[Column]
) -> list[str]:
    """Whoever gives `fields` only to swap the axes may not have thought of the other columns."""
    misfits = (formulas[misfit.place] for misfit in ranges.misfits(points, point_format, known))
    return [
        f"took {formula.field!r} as it is, though that is far from the detector's usual range"
        for formula in misfits
        if formula == Formula(formula.field)
    ]


def crop_notes(points: Array) -> list[str]:
    """For a detector that was trained on the points in the view of KITTI's camera."""
    # That camera sees 41 degrees to each side, and stands 0.3 m ahead of the lidar.
    outside = np.count_nonzero(abs(points[:, 1]) > points[:, 0])
    if outside <= _SOME * len(points):
        return []
    return [
        "the detector was trained on points in the camera's view, and these are not cropped to "
        "it. Those of a KITTI folder, such as kitti/training, are"
    ]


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
