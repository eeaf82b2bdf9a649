"""Attributes, and the kinds of value that they hold.

A `Kind` has all that any layer needs to know about it, so a new kind is one more class here.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Kind(abc.ABC):
    """A kind of attribute value."""

    noun: str
    """How messages and docs name a value."""
    onnx_type: str
    """The name of its type in `AttributeProto`."""
    torch_type: str
    """Its type in a `torch.library` schema."""

    @abc.abstractmethod
    def parse(self, value: Any) -> Any:
        """Return `value` as a saved model holds it, or None if it is of another kind."""

    @abc.abstractmethod
    def from_torch(self, value: Any) -> Any:
        """Turn an argument of a PyTorch function into the Python type of this kind.

        The exporters take an attribute's type from its Python value, and an argument may be a
        traced size, a NumPy scalar, or an int that stands for a float.

        Raises:
            ValueError: The conversion would change the value.
        """

    def numbers(self, parsed: Any) -> Sequence[float]:
        """The numbers to which an attribute's bounds apply."""
        return [parsed]


class _Int(Kind):
    noun = "a 32-bit integer"
    onnx_type = "INT"
    torch_type = "int"

    def parse(self, value: Any) -> int | None:
        return int(value) if isinstance(value, int) and abs(value) < 2**31 else None

    def from_torch(self, value: Any) -> int:
        if isinstance(value, float) and not value.is_integer():
            raise ValueError
        return int(value)


class _Bool(Kind):
    noun = "0 or 1"
    onnx_type = "INT"
    torch_type = "bool"

    def parse(self, value: Any) -> int | None:
        return int(value) if isinstance(value, int) and value in (0, 1) else None

    def from_torch(self, value: Any) -> bool:
        if isinstance(value, float) and value not in (0, 1):
            raise ValueError
        return bool(value)


class _Float(Kind):
    noun = "a finite float"
    onnx_type = "FLOAT"
    torch_type = "float"

    def parse(self, value: Any) -> float | None:
        if isinstance(value, int | float) and abs(value) <= _LARGEST_FLOAT32:
            return float(np.float32(value))
        return None

    def from_torch(self, value: Any) -> float:
        return float(value)


class _String(Kind):
    noun = "a string"
    onnx_type = "STRING"
    torch_type = "str"

    def parse(self, value: Any) -> str | None:
        if isinstance(value, bytes):  # as onnx's own tools hand it over
            return value.decode(errors="backslashreplace")
        return value if isinstance(value, str) else None

    def from_torch(self, value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError
        return value

    def numbers(self, parsed: Any) -> Sequence[float]:
        return []


class _List(Kind):
    def __init__(self, item: Kind, noun: str) -> None:
        self._item = item
        self.noun = noun
        self.onnx_type = f"{item.onnx_type}S"
        self.torch_type = f"{item.torch_type}[]"

    def parse(self, value: Any) -> tuple[Any, ...] | None:
        if not isinstance(value, list | tuple):
            return None
        items = [self._item.parse(_without_numpy(item)) for item in value]
        return None if None in items else tuple(items)

    def from_torch(self, value: Any) -> list[Any]:
        return [self._item.from_torch(item) for item in value]

    def numbers(self, parsed: Any) -> Sequence[float]:
        return parsed


INT, BOOL, FLOAT, STRING = _Int(), _Bool(), _Float(), _String()
INT_LIST = _List(INT, "a list of 32-bit integers")
FLOAT_LIST = _List(FLOAT, "a list of finite floats")


def _without_numpy(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


@dataclass(frozen=True)
class Attribute:
    """One attribute of an operator. Its bounds are inclusive unless `exclusive` is set."""

    name: str
    kind: Kind
    doc: str
    low: float = -math.inf
    high: float = math.inf
    exclusive: bool = False
    required: bool = True
    default: Any = None
    choices: tuple[Any, ...] = ()
    """The only valid values, if there are few."""

    @property
    def is_omissible(self) -> bool:
        """Whether a valid call may have no value for it, not even a default."""
        return not self.required and self.default is None

    @property
    def allowed(self) -> str:
        """The valid values, in words."""
        if self.choices:
            return " or ".join(map(repr, self.choices))
        signs = (">", "<") if self.exclusive else (">=", "<=")
        bounds = [
            f"{sign} {bound:g}"
            for sign, bound in zip(signs, (self.low, self.high), strict=True)
            if math.isfinite(bound)
        ]
        return f"{self.kind.noun} {' and '.join(bounds)}".strip()

    def parse(self, value: Any) -> Any:
        """Return `value` as a saved model holds it, or raise ValueError."""
        value = _without_numpy(value)
        parsed = self.kind.parse(value)
        if parsed is None or not self._is_allowed(parsed):
            raise ValueError(self.refusal(value))
        return parsed

    def refusal(self, value: Any) -> str:
        """The message for an invalid value."""
        return f"attribute {self.name!r} is {value!r:.60}, expected {self.allowed}"

    def _is_allowed(self, parsed: Any) -> bool:
        if self.choices:
            return parsed in map(self.kind.parse, self.choices)
        return all(map(self._within_bounds, self.kind.numbers(parsed)))

    def _within_bounds(self, number: float) -> bool:
        if self.exclusive:
            return self.low < number < self.high
        return self.low <= number <= self.high


def positive(name: str, doc: str, default: int | None = None) -> Attribute:
    """An integer attribute of at least 1."""
    return Attribute(name, INT, doc, low=1, required=default is None, default=default)
