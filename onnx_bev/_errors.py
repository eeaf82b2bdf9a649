"""The exceptions that users catch, and help with their messages."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence


class Error(Exception):
    """Base class of every error that onnx_bev raises."""

    __module__ = "onnx_bev"


class ModelError(Error, ValueError):
    """A model cannot be read, is invalid, or holds nodes that cannot be run."""

    __module__ = "onnx_bev"


class InputError(Error, ValueError):
    """A value given to an operator or a function is invalid."""

    __module__ = "onnx_bev"


class CheckFailed(InputError):
    """A check that is written into a file, such as a guard, has stopped a run."""


class OperatorFailed(Exception):
    """A user's function went wrong. Whoever knows the node reports it as an `Error`."""


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one ModelError that lists all `problems`, if there are any."""
    if len(problems) == 1:
        raise ModelError(problems[0])
    if problems:
        raise ModelError("\n  ".join([f"the model has {len(problems)} problems:", *problems]))


def suggest(name: str, candidates: Iterable[str]) -> str:
    """A " (did you mean ...?)" to put after a misspelt name, or nothing if no candidate is near."""
    by_lower = {candidate.lower(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    return f" (did you mean {by_lower[nearest[0]]!r}?)" if nearest else ""
