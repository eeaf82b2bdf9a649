"""Making a model's columns from a sweep's fields: as `--fields` says, or else by their names."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnx_bev._opdef import Array

USUAL_NAMES = ("x", "y", "z", "intensity")
_NAMES_OF_INTENSITY = ("intensity", "scalar_intensity", "i", "reflectivity", "reflectance")
_EXAMPLE = "--fields x,y,z,intensity/255,0"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CONSTANT = re.compile(rf"[-+]?{_NUMBER}")
_FORMULA = re.compile(
    rf"(?P<minus>-)?(?P<name>[^\W\d][\w.]*)"
    rf"(?:\*(?P<times>-?{_NUMBER})|/(?P<over>-?{_NUMBER}))?(?P<plus>[-+]{_NUMBER})?"
)


class Term(NamedTuple):
    """One column of the model: `field * times / over + plus`, or only `plus` without a field."""

    field: str | None
    times: float = 1
    over: float = 1
    plus: float = 0

    def __str__(self) -> str:
        if self.field is None:
            return f"{self.plus:.10g}"
        times = f"*{self.times:.10g}" if self.times != 1 else ""
        over = f"/{self.over:.10g}" if self.over != 1 else ""
        plus = f"{self.plus:+.10g}" if self.plus else ""
        return f"{self.field}{times}{over}{plus}"


def parse_fields(text: str) -> list[Term]:
    """The value of `--fields`. Raises a ValueError that names the part that is wrong."""
    return [_parse_term(part) for part in text.split(",")]


def _parse_term(text: str) -> Term:
    compact = re.sub(r"\s*([-+*/])\s*", r"\1", text.strip())
    if _CONSTANT.fullmatch(compact):
        term = Term(None, plus=float(compact))
    elif parts := _FORMULA.fullmatch(compact):
        times = float(parts["times"] or 1) * (-1 if parts["minus"] else 1)
        term = Term(parts["name"], times, float(parts["over"] or 1), float(parts["plus"] or 0))
    else:
        raise ValueError(f"{text!r} is not a field, a scaled field or a number, as in {_EXAMPLE}")
    if term.over == 0 or not all(map(math.isfinite, (term.times, term.over, term.plus))):
        raise ValueError(f"{text!r} does not give a finite number")
    return term


def _find(name: str, fields: Collection[str]) -> str | None:
    """The field of that name, in the same letter case if there is one, and else in any."""
    alike = (field for field in fields if field.casefold() == name.casefold())
    return name if name in fields else next(alike, None)


def _listed(fields: Collection[str]) -> str:
    return ", ".join(list(fields)[:20]) + (" and more" if len(fields) > 20 else "")


def spelt_as_in(fields: Collection[str], terms: Sequence[Term]) -> list[Term]:
    """The terms, with the file's own spelling of each field."""
    for term in terms:
        if term.field and not _find(term.field, fields):
            raise ValueError(f"it has no field {term.field!r}; its fields are {_listed(fields)}")
    return [term._replace(field=term.field and _find(term.field, fields)) for term in terms]


def choose_terms(
    fields: Collection[str], wanted: int, names: Sequence[str], notes: list[str]
) -> list[Term]:
    """The field for each of a model's columns, which have these `names` if it says so.

    A column with no field of its name gets the next of the file's other fields.
    """
    if len(fields) < wanted or not all(_find(axis, fields) for axis in "xyz"):
        raise ValueError(
            f"its fields are {_listed(fields)}, but {wanted} are needed, with x, y and z. "
            f"Choose, scale or fill them, as in {_EXAMPLE}"
        )
    if names:
        matches = [_match(name, fields) for name in names]
    else:
        matches = [_find(name, fields) for name in USUAL_NAMES[:wanted]]
    others = (field for field in fields if field not in matches)
    chosen = [match or next(others) for match in matches + [None] * (wanted - len(matches))]
    for name, match, field in zip(names, matches, chosen, strict=False):
        if not match:
            notes.append(
                f"warning: it has no field {name!r}, so the model gets {field!r} in its place; "
                "choose with --fields"
            )
    return [Term(field) for field in chosen]


def _match(name: str, fields: Collection[str]) -> str | None:
    spellings = [name, *(_NAMES_OF_INTENSITY if name.casefold() in _NAMES_OF_INTENSITY else ())]
    return next(filter(None, (_find(spelling, fields) for spelling in spellings)), None)


def evaluate(terms: Sequence[Term], columns: Mapping[str, Array]) -> Array:
    """The terms as the columns of a float32 array."""
    rows = len(next(iter(columns.values()), ()))
    points = np.empty((rows, len(terms)), np.float32)
    for place, term in enumerate(terms):
        if term.field is None:
            points[:, place] = term.plus
        elif term == Term(term.field):  # arithmetic could change the bits of a packed colour
            points[:, place] = columns[term.field]
        else:
            # In float64, so that an offset can bring a map's coordinates or a clock into range.
            values = columns[term.field].astype(np.float64)
            points[:, place] = values * term.times / term.over + term.plus
    return points
