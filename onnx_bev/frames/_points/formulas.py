"""The `fields` argument: a formula for each of a model's columns, from a sweep's fields."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array

_EXAMPLE = "x,y,z,intensity/255,0"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CONSTANT = re.compile(rf"[-+]?{_NUMBER}")
_FORMULA = re.compile(
    rf"(?P<minus>-)?(?P<name>[^\W\d][\w.]*)"
    rf"(?:\*(?P<times>-?{_NUMBER})|/(?P<over>-?{_NUMBER}))?(?P<plus>[-+]{_NUMBER})?"
)


class Formula(NamedTuple):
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


ZERO = Formula(None)


def parse_arguments(columns: int | None, fields: str | None) -> list[Formula] | None:
    """Check the two arguments that say how to read a sweep, and return the formulas of `fields`."""
    if columns is not None and not (isinstance(columns, int | np.integer) and columns > 0):
        raise InputError(f"'columns' is {columns!r}, expected a whole number of at least 1")
    if fields is not None and not isinstance(fields, str):
        raise InputError(f"'fields' is {fields!r}, expected a text such as {_EXAMPLE!r}")
    return None if fields is None else parse_fields(fields)


def parse_fields(text: str) -> list[Formula]:
    """A formula for each entry of a text such as "x,y,z,intensity/255,0"."""
    return [_parse_formula(part) for part in text.split(",")]


def _parse_formula(text: str) -> Formula:
    compact = re.sub(r"\s*([-+*/])\s*", r"\1", text.strip())
    if _CONSTANT.fullmatch(compact):
        formula = Formula(None, plus=float(compact))
    elif parts := _FORMULA.fullmatch(compact):
        times = float(parts["times"] or 1) * (-1 if parts["minus"] else 1)
        formula = Formula(
            parts["name"], times, float(parts["over"] or 1), float(parts["plus"] or 0)
        )
    else:
        raise InputError(f"{text!r} is not a field, a scaled field or a number, as in {_EXAMPLE}")
    if formula.over == 0 or not all(
        map(math.isfinite, (formula.times, formula.over, formula.plus))
    ):
        raise InputError(f"{text!r} does not give a finite number")
    return formula


def as_text(formulas: Sequence[Formula]) -> str:
    """The text that `parse_fields` reads."""
    return ",".join(map(str, formulas))


def evaluate(formulas: Sequence[Formula], fields: Mapping[str, Array]) -> Array:
    """The formulas' values, as the columns of a float32 array."""
    rows = len(next(iter(fields.values()), ()))
    points = np.empty((rows, len(formulas)), np.float32)
    for place, formula in enumerate(formulas):
        if formula.field is None:
            points[:, place] = formula.plus
        elif formula == Formula(formula.field):  # arithmetic could change a packed colour's bits
            points[:, place] = fields[formula.field]
        else:
            # In float64, so that an offset can bring a map's coordinates or a clock into range.
            values = fields[formula.field].astype(np.float64)
            points[:, place] = values * formula.times / formula.over + formula.plus
    return points
