"""Choosing which of a sweep's fields goes into each of a model's columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from onnx_bev._detector_info import PointFormat
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._advice import NeedsArguments, NeedsWidth
from onnx_bev.frames._points import layouts
from onnx_bev.frames._points.formulas import ZERO, Formula, as_text

NAMES_OF_INTENSITY = ("intensity", "scalar_intensity", "i", "reflectivity", "reflectance")
_USUAL_NAMES = ("x", "y", "z", "intensity")
_RING_PLACE = 4
_MOST_LISTED = 20


def name_by_place(rows: Array) -> dict[str, Array]:
    """The columns of a sweep without names, as x, y, z, intensity, column5, column6 and so on."""
    return {
        _USUAL_NAMES[place] if place < len(_USUAL_NAMES) else f"column{place + 1}": column
        for place, column in enumerate(rows.T)
    }


def as_given(fields: Collection[str], wanted: int, formulas: Sequence[Formula]) -> list[Formula]:
    """The caller's formulas, with the sweep's own spelling of each field."""
    if len(formulas) != wanted:
        raise NeedsArguments(
            f"the list of fields gives {len(formulas)} columns, but the model takes {wanted}",
            "Give one for each, as in",
            {"fields": as_text(_padded(formulas, wanted))},
        )
    for formula in formulas:
        if formula.field and not _find(formula.field, fields):
            raise InputError(f"it has no field {formula.field!r}; its fields are {_listed(fields)}")
    return [item._replace(field=item.field and _find(item.field, fields)) for item in formulas]


def by_place(
    fields: Mapping[str, Array], wanted: int, point_format: PointFormat | None, width_is_meant: bool
) -> list[Formula]:
    """The first columns of a sweep without names. A detector gets the age 0 in place of a ring."""
    formulas = _padded([Formula(name) for name in fields], wanted)
    found = len(fields)
    mismatch = f"it has {found} columns, but the model takes {wanted}"
    if found < wanted and not (point_format and _can_be_zero(point_format, found)):
        remedy = "Give a number for each that is missing, as in"
        raise NeedsArguments(mismatch, remedy, {"fields": as_text(formulas)})
    if found != wanted and not width_is_meant:
        remedy = "To drop the last ones, pass" if found > wanted else "To add zeros, pass"
        raise NeedsWidth(mismatch, remedy, found)

    if point_format and found > _RING_PLACE and point_format.age_place == _RING_PLACE:
        fifth = list(fields.values())[_RING_PLACE]
        if layouts.is_ring(fifth):
            formulas[_RING_PLACE] = ZERO
    return formulas


def by_usual_order(fields: Collection[str], wanted: int) -> list[Formula]:
    """For a model that does not name its columns: x, y, z, intensity, and then the other fields."""
    _require_position(fields, wanted)
    matches = [_find(name, fields) for name in _USUAL_NAMES[:wanted]]
    others = (field for field in fields if field not in matches)
    matches += [None] * (wanted - len(matches))
    formulas = [Formula(match or next(others, None)) for match in matches]
    if len(fields) < wanted:
        raise NeedsArguments(
            f"its fields are {_listed(fields)}, but {wanted} are needed",
            "Give a number for each that is missing, as in",
            {"fields": as_text(formulas)},
        )
    return formulas


def by_name(fields: Mapping[str, Array], point_format: PointFormat) -> list[Formula]:
    """For a detector: the field of each column's name. The age is 0, as for a single sweep."""
    names, age = point_format.columns, point_format.age_column
    _require_position(fields, len(names))
    names = [*"xyz", *names[3:]]
    formulas = [ZERO if name == age else Formula(_match(name, fields)) for name in names]
    missing = [
        repr(name)
        for name, formula in zip(names, formulas, strict=True)
        if formula == ZERO and name != age and name not in point_format.unused_columns
    ]
    if missing:
        raise NeedsArguments(
            f"it has no field {' or '.join(missing)}; its fields are {_listed(fields)}",
            "Say which field or number the detector gets instead, as in",
            {"fields": as_text(formulas)},
        )
    if (place := point_format.age_place) is not None:
        _refuse_dropping_ages(fields, formulas, place)
    return formulas


def _refuse_dropping_ages(fields: Mapping[str, Array], formulas: list[Formula], place: int) -> None:
    for name, values in fields.items():
        if Formula(name) not in formulas and layouts.may_be_ages(name, values):
            raise NeedsArguments(
                f"its field {name!r} may hold the ages of joined sweeps, or times within one sweep",
                f"Times within one sweep need 0 in place of {name}. For ages, pass",
                {"fields": as_text([*formulas[:place], Formula(name), *formulas[place + 1 :]])},
            )


def _require_position(fields: Collection[str], wanted: int) -> None:
    if not all(_find(axis, fields) for axis in "xyz"):
        raise NeedsArguments(
            f"its fields are {_listed(fields)}, but x, y and z are needed",
            "Say which to take, as in",
            {"fields": as_text(_padded([Formula(name) for name in fields], wanted))},
        )


def position_names(fields: Collection[str]) -> list[str]:
    """The sweep's own spelling of x, y and z."""
    names = [name for axis in "xyz" if (name := _find(axis, fields))]
    if len(names) < 3:
        raise InputError(f"its fields are {_listed(fields)}, but x, y and z are needed")
    return names


def _can_be_zero(point_format: PointFormat, start: int) -> bool:
    """Whether 0 is right for a single sweep in every column from `start` on."""
    return {*point_format.columns[start:]} <= {
        point_format.age_column,
        *point_format.unused_columns,
    }


def _padded(formulas: Sequence[Formula], count: int) -> list[Formula]:
    return [*formulas, *[ZERO] * count][:count]


def _match(name: str, fields: Collection[str]) -> str | None:
    spellings = [name, *(NAMES_OF_INTENSITY if name.casefold() in NAMES_OF_INTENSITY else ())]
    return next(filter(None, (_find(spelling, fields) for spelling in spellings)), None)


def _find(name: str, fields: Collection[str]) -> str | None:
    """The field of that name, in the same letter case if there is one, and else in any."""
    alike = (field for field in fields if field.casefold() == name.casefold())
    return name if name in fields else next(alike, None)


def _listed(fields: Collection[str]) -> str:
    more = " and more" if len(fields) > _MOST_LISTED else ""
    return ", ".join(list(fields)[:_MOST_LISTED]) + more
