"""The exceptions that users catch."""

from __future__ import annotations

from collections.abc import Sequence


class Error(Exception):
    """Base class of every error that onnx_bev raises."""

    __module__ = "onnx_bev"


class ModelError(Error, ValueError):
    """A model cannot be read, is invalid, or holds nodes that cannot be run."""

    __module__ = "onnx_bev"


class InputError(Error, ValueError):
    """A value given to an operator or a function is invalid."""

    __module__ = "onnx_bev"


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one ModelError that lists all `problems`, if there are any."""
    if len(problems) == 1:
        raise ModelError(problems[0])
    if problems:
        raise ModelError("\n  ".join([f"the model has {len(problems)} problems:", *problems]))
