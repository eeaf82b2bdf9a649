"""Joining a frame's earlier sweeps to its points, as OpenPCDet and MMDetection3D do."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from onnx_bev._detector_info import OLDEST_AGE, PointFormat
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._advice import NeedsArguments
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._geometry import moved
from onnx_bev.frames._points.fields import position_names
from onnx_bev.frames._points.formulas import Formula, evaluate

KEPT_SWEEPS = 16
"""How many sweeps of a recording can be joined, unless its reader is told another number."""
_CLOSE = 1.0
"""Points within this many metres along both x and y lie on the vehicle."""
_LONGEST_STEP = 0.4
"""In seconds. Frames that are further apart, as nuScenes' key frames are, are not one sweep after
another, so only the user's own number joins them."""

FieldReader = Callable[[Frame], Mapping[str, Array]]


def needs_poses(sweeps: int, cause: str) -> NeedsArguments:
    problem = f"joining {sweeps} sweeps needs the lidar's pose for each, and {cause}"
    return NeedsArguments(problem, "To run on single sweeps, read it with", {"sweeps": 1})


def with_earlier_sweeps(
    points: Array,
    frame: Frame,
    point_format: PointFormat,
    formulas: Sequence[Formula],
    fields_of: FieldReader,
    notes: list[str],
) -> Array:
    """A detector's points of one frame, followed by those of its earlier sweeps.

    Args:
        points: The frame's own, in the detector's columns.
        frame: With its earlier sweeps.
        point_format: What the detector takes.
        formulas: How `points` were made from the frame's fields.
        fields_of: Gives a sweep's fields.
        notes: Gets lines for the user.
    """
    age = point_format.age_place
    count = _count_to_join(frame, point_format, _has_ages(points, age), notes)
    if count == 1:
        return points

    def earlier_points(sweep: Frame) -> Array:
        assert frame.pose is not None and sweep.pose is not None
        assert frame.time is not None and sweep.time is not None
        sweep2frame = np.linalg.inv(frame.pose) @ sweep.pose
        if point_format.turns_sweep_offsets and frame.nuscenes_token:
            sweep2frame[:3, 3] = sweep2frame[:3, :3].T @ sweep2frame[:3, 3]
        # The formulas come after the move, since they may shift or swap the axes.
        fields = _moved_fields(fields_of(sweep), sweep2frame, point_format.drops_close_points)
        if lacking := {formula.field for formula in formulas} - {None, *fields}:
            raise InputError(f"an earlier sweep has no field {lacking.pop()!r}")
        rows = evaluate(formulas, fields)
        if age is not None:
            rows[:, age] = frame.time - sweep.time
        return rows

    earlier = [earlier_points(sweep) for sweep in itertools.islice(_joinable(frame), count - 1)]
    if point_format.repeats_oldest_sweep:
        oldest = earlier[-1] if earlier else earlier_points(frame)
        earlier += [oldest] * (count - 1 - len(earlier))
    return np.concatenate([points, *earlier])


def _has_ages(points: Array, age: int | None) -> bool:
    return age is not None and bool(np.nan_to_num(points[:, age]).any())


def _count_to_join(
    frame: Frame, point_format: PointFormat, is_joined: bool, notes: list[str]
) -> int:
    asked, configured = frame.sweeps_to_join, point_format.sweeps
    if is_joined and (asked or 1) > 1:
        raise InputError(f"its points have ages, so it cannot be joined to {asked} sweeps again")
    if is_joined:
        return 1
    if asked is None and frame.earlier is None:
        if (configured or 1) > 1:
            notes.append(f"ran it as a single sweep; the detector's config joins {configured}")
        return 1
    if asked is None and configured is None and point_format.age_column:
        notes.append("joined no sweeps, since the detector's file does not say how many it takes")

    count = asked or configured or 1
    if count > 1 and (frame.pose is None or frame.time is None):
        raise needs_poses(count, "it has none at this frame's time")
    if count > 1 and frame.earlier is None:
        raise needs_poses(count, "this frame has no sweeps before it")
    if asked is None and count > KEPT_SWEEPS:
        problem = f"the detector joins {count} sweeps, and only {KEPT_SWEEPS} are kept"
        raise NeedsArguments(problem, "Read it with", {"sweeps": count})
    return count


def _joinable(frame: Frame) -> Iterator[Frame]:
    """The earlier sweeps that have a pose, newest first, as far back as they follow each other."""
    assert frame.time is not None
    longest_step = OLDEST_AGE if frame.sweeps_to_join else _LONGEST_STEP
    later_time = frame.time
    for sweep in frame.earlier or ():
        if sweep.time is None or sweep.pose is None or sweep.time >= later_time:
            continue
        if later_time - sweep.time > longest_step or frame.time - sweep.time > OLDEST_AGE:
            return
        later_time = sweep.time
        yield sweep


def _moved_fields(fields: Mapping[str, Array], pose: Array, drops_close: bool) -> dict[str, Array]:
    axes = position_names(fields)
    positions = np.column_stack([fields[axis] for axis in axes])
    # A beam that hit nothing may give 0, 0, 0. Moved, it would look like a return.
    is_dropped = ~positions.any(axis=1)
    if drops_close:
        is_dropped |= (abs(positions[:, 0]) < _CLOSE) & (abs(positions[:, 1]) < _CLOSE)
    kept = {name: values[~is_dropped] for name, values in fields.items()}
    return kept | dict(zip(axes, moved(positions[~is_dropped], pose).T, strict=True))
