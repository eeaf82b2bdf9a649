"""The values that a detector's columns usually have, and telling a sweep in other units.

Wrong units move most of a column. Reflectors and stray returns move a few points, however far. So
every test here counts points, and none looks at the extremes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnx_bev._detector_info import OLDEST_AGE, Column, PointFormat
from onnx_bev._opdef import Array
from onnx_bev.frames._points.fields import NAMES_OF_INTENSITY
from onnx_bev.frames._points.layouts import is_whole

_GREATEST_INTENSITY = {
    "KITTI": 1,
    "ONCE": 1,
    "Waymo": 1,  # it has no limit, and a reflector gives thousands
    "nuScenes": 255,
    "Lyft": 255,  # it is 100 for every point
    "Argoverse 2": 255,
}
_FULL_SCALES = (1, 255, 65535)
_USUAL_PERCENTILES = (5, 95)

_FAR_METRES = np.array([200, 200, 30])
"""How far outside the grid most of a frame may lie in x, y and z."""
_FAR_WIDTHS, _FAR_WIDTHS_IF_SIGNED = 3, 50
"""How far outside its range a value may lie. A radar's velocity can be near 0 in the examples."""
_LEAST_WIDTH = 1.0
"""A column may have been constant in the examples."""
_LEAST_SHARE = 0.1
"""Fewer of the points say nothing about a column's units."""
_LEAST_FRACTIONS = 10


class Misfit(NamedTuple):
    """A column in other units. `value * times / over + plus` is a guess at the right ones."""

    place: int
    problem: str
    times: float = 1
    over: float = 1
    plus: float = 0


def data_set_columns(point_format: PointFormat) -> list[Column]:
    """The columns whose range follows from the detector's data set."""
    greatest = _GREATEST_INTENSITY.get(point_format.data_set or "")
    if greatest is None or "intensity" not in point_format.columns:
        return []
    return [Column("intensity", 0, greatest, usual=(0, greatest))]


def describe_columns(point_format: PointFormat, sweeps: Sequence[Array]) -> list[Column]:
    """Each column's range in the sweeps, and its usual range.

    That is the data set's, unless the sweeps are in other units, which their user then means.
    """
    known = {column.name: column for column in data_set_columns(point_format)}
    columns = []
    for name, column in zip(point_format.columns, np.concatenate(sweeps).T, strict=True):
        values = column[np.isfinite(column)] if np.isfinite(column).any() else np.zeros(1)
        fits_data_set = name in known and not _is_in_other_units(values, known[name])
        usual = known[name].usual if fits_data_set else _usual_range(name, values)
        columns.append(Column(name, float(values.min()), float(values.max()), usual))
    return columns


def _usual_range(name: str, values: Array) -> tuple[float, float]:
    measured = values[values != 0] if np.mean(values != 0) > _LEAST_SHARE else values
    low, high = np.percentile(measured.astype(np.float64), _USUAL_PERCENTILES).tolist()
    if name.casefold() in NAMES_OF_INTENSITY and high > 1 and is_whole(values):
        high = max(high, 255)  # whole numbers come from at least 8 bits, however dark the examples
    return low, high


def misfits(points: Array, point_format: PointFormat, known: Sequence[Column]) -> list[Misfit]:
    """The columns of finite points that are far from the grid, or from their `known` range."""
    found = list(_position_misfits(points[:, :3], point_format, known))
    for column in known:
        place = point_format.columns.index(column.name)
        is_judged = column.name not in (point_format.age_column, *point_format.unused_columns)
        if place >= 3 and is_judged and _is_in_other_units(points[:, place], column):
            found.append(_value_misfit(place, points[:, place], column))
    return found


def age_misfit(points: Array, point_format: PointFormat) -> Misfit | None:
    name = point_format.age_column
    if name is None or name in point_format.unused_columns:
        return None
    place = point_format.columns.index(name)
    ages = points[:, place]
    if ((ages >= 0) & (ages <= OLDEST_AGE)).all():
        return None
    problem = (
        f"{_runs(name, ages)}, but must be the age of each point's sweep, from 0 to "
        f"{OLDEST_AGE:g} seconds"
    )
    return Misfit(place, problem)


def count_inside(points: Array, least: Array, greatest: Array) -> int:
    """How many points lie in the box with these corners."""
    is_inside = np.ones(len(points), bool)
    for axis in range(3):  # several times as fast as a reduction along rows of 3
        is_inside &= (points[:, axis] >= least[axis]) & (points[:, axis] <= greatest[axis])
    return int(np.count_nonzero(is_inside))


def _bounds(column: Column) -> tuple[float, float]:
    return column.usual or (column.least, column.greatest)


def _runs(name: str, values: Array) -> str:
    return f"column {name!r} runs from {values.min():.4g} to {values.max():.4g}"


def _is_in_other_units(values: Array, column: Column) -> bool:
    return _is_far_outside(values, column) or _is_scaled_to_one(values, column)


def _is_far_outside(values: Array, column: Column) -> bool:
    """A 0 is the same in any units, so zeros count for little. Two points never decide."""
    low, high = _bounds(column)
    widths = _FAR_WIDTHS_IF_SIGNED if column.least < 0 else _FAR_WIDTHS
    margin = widths * max(high - min(low, 0), _LEAST_WIDTH)
    is_never_negative = column.least >= 0 and column.name.casefold() in NAMES_OF_INTENSITY
    floor = 0 if is_never_negative else min(low, 0) - margin
    far = np.count_nonzero((values < floor) | (values > high + margin))
    return bool(far > max(0.4 * np.count_nonzero(values), _LEAST_SHARE * len(values)) + 1.5)


def _is_scaled_to_one(values: Array, column: Column) -> bool:
    """An intensity up to 1 lies inside a range up to 255, and is just as wrong as the reverse.

    A dark frame differs from it by having whole numbers.
    """
    low, high = _bounds(column)
    # With no usual range, a greatest value above 255 may be one reflector among values up to 1.
    takes_large_values = high >= 16 if column.usual else 100 <= high <= 255
    fractions = values[(values > 0) & (values < 1)]
    if low < 0 or not takes_large_values or len(fractions) < _LEAST_FRACTIONS:
        return False
    return bool(np.ptp(fractions) > 0 and np.mean(values <= 1) >= 0.995)


def _value_misfit(place: int, values: Array, column: Column) -> Misfit:
    low, high = _bounds(column)
    usual = f"{min(low, 0):.4g} to {high:.4g}"
    problem = f"{_runs(column.name, values)}, but the detector takes about {usual}"
    found, wanted = _full_scale(np.percentile(values, _USUAL_PERCENTILES[1])), _full_scale(high)
    if column.least < 0 or values.min() < 0 or found is None or wanted is None:
        return Misfit(place, problem)
    return Misfit(place, problem, times=max(wanted / found, 1), over=max(found / wanted, 1))


def _full_scale(high: float) -> int | None:
    """The greatest value of a sensor whose values mostly stay below `high`."""
    return next((scale for scale in _FULL_SCALES if high <= 2 * scale), None)


def _position_misfits(
    positions: Array, point_format: PointFormat, known: Sequence[Column]
) -> Iterator[Misfit]:
    least, greatest = _usual_region(point_format, known)
    far = len(positions) - count_inside(positions, least - _FAR_METRES, greatest + _FAR_METRES)
    if far <= 1:
        return
    returns = positions[positions.any(axis=1)]  # a beam that hits nothing may give 0, 0, 0
    if far <= len(returns) / 2 + 1:
        return
    middle = np.median(returns, axis=0).astype(np.float64)
    radius = np.median(np.linalg.norm(returns - middle, axis=1))
    where = ", ".join(str(round(value)) for value in middle)
    problem = (
        f"its points lie within about {radius:.0f} of ({where}), but the detector takes metres "
        "from the lidar"
    )
    for place in range(3):
        # Half of a street's points lie within 2 to 20 m of its middle.
        if radius < 100:
            yield Misfit(place, problem, plus=-round(middle[place]))
        else:
            yield Misfit(place, problem, over=100 if radius < 2000 else 1000)


def _usual_region(point_format: PointFormat, known: Sequence[Column]) -> tuple[Array, Array]:
    """The least and the greatest corner of a box around the lidar, the grid and the examples."""
    corners = np.reshape([0, 0, 0, *(point_format.grid_range or ())], (-1, 3))
    least, greatest = corners.min(axis=0).astype(float), corners.max(axis=0).astype(float)
    for column in known:
        if (axis := point_format.columns.index(column.name)) < 3:
            low, high = _bounds(column)
            least[axis], greatest[axis] = min(least[axis], low), max(greatest[axis], high)
    return least, greatest
