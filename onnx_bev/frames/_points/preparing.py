"""From a frame's points as they are stored to the array that a model takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnx_bev._detector_info import Column, PointFormat
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev.frames._advice import NeedsArguments, NeedsWidth
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._points import checks, joining, layouts, rows
from onnx_bev.frames._points import fields as choosing
from onnx_bev.frames._points.formulas import Formula, as_text, evaluate, parse_fields

_MOST_COLUMNS = 32
_LEAST_LASERS = 16


@dataclass(frozen=True)
class PointInput:
    """What is known of the points that a model takes. Only a detector tells more than the width."""

    width: int
    point_format: PointFormat | None = None
    known_columns: Sequence[Column] = ()
    """Those with a known range."""
    needs_tanh: bool = False
    """Whether the file leaves the tanh of Waymo's intensity to its caller."""


class Prepared(NamedTuple):
    """Points for a model, and lines for the user. The lines do not name the frame."""

    points: Array
    """float32 `[N, C]`."""
    notes: list[str]
    """How the frame was read."""
    warnings: list[str]
    """What seems to be wrong with it."""


def prepare_points(
    frame: Frame,
    target: PointInput,
    columns: int | None = None,
    fields: Sequence[Formula] | None = None,
) -> Prepared:
    """Cut a frame's points into rows, choose the model's columns, and check them.

    A frame of KITTI's is cropped, and earlier sweeps are joined, as a detector's config says.

    Args:
        frame: It is not changed.
        target: What the model takes.
        columns: The width of points without names. With it, their width is not questioned.
        fields: A formula for each of the model's columns. With it, their range is not questioned.

    Raises:
        NeedsArguments: The points need `columns` or `fields`, and it says which values.
        InputError: No argument can mend them.
    """
    source = "" if frame.path is None else f"{frame.path}: "
    try:
        return _prepare(frame, target, columns, fields)
    except NeedsArguments as error:
        # The error is not kept under a second name. That would make a cycle through its traceback,
        # which would hold the points of frame after frame until Python's next full collection.
        problem, remedy, arguments = _with_next_refusal(error, frame, target, fields).args
        if columns and "sweeps" not in arguments:
            arguments = {"columns": columns, **arguments}
        raise NeedsArguments(source + problem, remedy, arguments) from None
    except InputError as error:
        raise InputError(f"{source}{error}") from None


def _with_next_refusal(
    first: NeedsArguments, frame: Frame, target: PointInput, fields: Sequence[Formula] | None
) -> NeedsArguments:
    """Try any advised width, so that the user learns at once if the fields are needed too."""
    if not isinstance(first, NeedsWidth):
        return first
    try:
        _prepare(frame, target, first.columns, fields)
    except NeedsArguments as second:
        problem = f"{first.problem}. As {first.columns} columns, {second.problem}"
        return NeedsArguments(problem, second.remedy, {**first.arguments, **second.arguments})
    except InputError:
        pass  # the user sees that one after mending the first
    return first


# A NaN or an overflow is in the user's data, and is no reason for NumPy to print our source.
@np.errstate(all="ignore")
def _prepare(
    frame: Frame, target: PointInput, columns: int | None, given: Sequence[Formula] | None
) -> Prepared:
    notes: list[str] = []
    stored = _read_fields(frame, target, columns, given, notes)
    try:
        formulas = _choose_formulas(stored, target, given)
    except NeedsArguments as error:
        if given is None and "fields" in error.arguments:
            _refuse_with_units(error, stored, target)
        raise
    if stored.are_named or formulas != [Formula(name) for name in stored.fields]:
        notes.append(f"took the fields {as_text(formulas).replace(',', ', ')}")
    points = evaluate(formulas, stored.fields)

    point_format = target.point_format
    if point_format is None:  # it may give a row for each point, so none is left out
        if (frame.sweeps_to_join or 1) > 1:
            raise InputError("only a detector from `onnx-bev export` takes joined sweeps")
        if not np.isfinite(points[:, :3]).all():
            notes.append("kept the points with no finite position")
        return Prepared(points, notes, [])

    def fields_of(sweep: Frame) -> dict[str, Array]:
        return _read_fields(sweep, target, columns, given, notes=[]).fields

    if frame.kitti_view and point_format.crops_to_camera:
        positions = [stored.fields[axis] for axis in choosing.position_names(stored.fields)]
        points = points[frame.kitti_view.sees(np.column_stack(positions))]
        notes.append("cropped it to the camera's view")
    elif point_format.crops_to_camera and point_format.data_set == "KITTI":
        notes += checks.crop_notes(points)
    points = joining.with_earlier_sweeps(points, frame, point_format, formulas, fields_of, notes)

    warnings: list[str] = []
    points = checks.without_non_finite(points, point_format, notes, warnings)
    if given is None:
        if target.needs_tanh:
            checks.refuse_raw_intensity(points)
        checks.refuse_other_units(points, formulas, point_format, target.known_columns)
    else:
        notes += checks.unit_notes(points, formulas, point_format, target.known_columns)
    checks.refuse_wrong_ages(points, formulas, point_format)
    warnings += checks.grid_warnings(points, point_format)
    return Prepared(points, notes, warnings)


class _Stored(NamedTuple):
    """A sweep's values. If they have no names, `name_by_place` has given them some."""

    fields: dict[str, Array]
    are_named: bool
    width_is_meant: bool = True


def _read_fields(
    frame: Frame,
    target: PointInput,
    columns: int | None,
    given: Sequence[Formula] | None,
    notes: list[str],
) -> _Stored:
    points, point_format = frame.points, target.point_format
    if points is None:
        raise InputError("it has no lidar sweep")
    if points.dtype.names:
        names = [name for name in points.dtype.names if points.dtype[name].kind in "iuf"]
        return _Stored({name: points[name].ravel() for name in names}, are_named=True)

    table = _rows(points, frame.path, target, columns)
    if frame.path and frame.path.suffix.lower() == ".bin" and table.dtype == np.float64:
        notes.append("read it as float64, since its numbers make no sense as float32")
    width_is_meant = columns == table.shape[1]
    if point_format and layouts.has_waymo_flag(table, point_format):
        table, width_is_meant = _without_waymo_flag(table, point_format, given, notes), True
    return _Stored(choosing.name_by_place(table), False, width_is_meant)


def _choose_formulas(
    stored: _Stored, target: PointInput, given: Sequence[Formula] | None
) -> list[Formula]:
    """A formula for each of the model's columns."""
    fields, point_format = stored.fields, target.point_format
    if given is not None:
        return choosing.as_given(fields, target.width, given)
    if not stored.are_named:
        return choosing.by_place(fields, target.width, point_format, stored.width_is_meant)
    if point_format:
        return choosing.by_name(fields, point_format)
    return choosing.by_usual_order(fields, target.width)


def _refuse_with_units(first: NeedsArguments, stored: _Stored, target: PointInput) -> None:
    """A caller's `fields` are not questioned. So those that we advise must have the right units."""
    if target.point_format is None:
        return
    try:
        advised = parse_fields(str(first.arguments["fields"]))
    except InputError:  # a field's name that a formula cannot hold
        return
    points = evaluate(advised, stored.fields)
    finite = points[np.isfinite(points).all(axis=1)]
    try:
        checks.refuse_other_units(finite, advised, target.point_format, target.known_columns)
    except NeedsArguments as second:
        problem = f"{first.problem}. Also, {second.problem}"
        raise NeedsArguments(problem, first.remedy, second.arguments) from None


def _rows(stored: Array, path: Path | None, target: PointInput, columns: int | None) -> Array:
    # [H, W, C] is an organised sweep, with a row for each laser. In Python, a few rows are more
    # likely a batch of frames.
    if stored.ndim == 3 and (path or len(stored) >= _LEAST_LASERS):
        stored = stored.reshape(len(stored) * stored.shape[1], stored.shape[2])
    if stored.dtype.kind not in "iuf" or stored.ndim == 0 or set(stored.shape[:-2]) - {1}:
        raise InputError(f"the points are {stored.dtype} {show(stored.shape)}, not rows of numbers")
    if stored.ndim == 1 and columns:
        return rows.cut_as_told(stored, columns)
    if stored.ndim == 1:
        return rows.cut_as_likely(stored, target.width, path, target.point_format)
    table: Array = stored.reshape(stored.shape[-2:])
    if table.shape[1] == 0:
        raise InputError(f"the points have shape {show(stored.shape)}, with no columns")
    if len(table) == target.width <= _MOST_COLUMNS < table.shape[1] and not columns:
        raise InputError(f"the points have shape {show(stored.shape)}; transpose them into rows")
    if target.point_format and columns != table.shape[1]:
        rows.refuse_wrong_cut(table)
    return table


def _without_waymo_flag(
    table: Array, point_format: PointFormat, given: Sequence[Formula] | None, notes: list[str]
) -> Array:
    """The flag's column stays only for a caller's formulas, or a detector that takes it."""
    is_kept = table[:, -1] == layouts.NOT_FLAGGED
    if point_format.drops_flagged_points and not is_kept.all():
        notes.append(f"left out {np.count_nonzero(~is_kept)} points in no-label zones")
        table = table[is_kept]
    sixth = point_format.columns[layouts.WAYMO_WIDTH - 1 : layouts.WAYMO_WIDTH]
    takes_the_flag = bool(sixth) and point_format.age_column not in sixth
    return table if given is not None or takes_the_flag else table[:, :-1]
