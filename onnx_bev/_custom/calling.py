"""What a user's three functions have in common: their keywords, results and exceptions."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from onnx_bev._opdef import BOOL, Attribute


def keywords(attributes: Sequence[Attribute], parsed: Mapping[str, Any]) -> dict[str, Any]:
    """Every attribute by name, or None for an omitted one. A file's 0 or 1 becomes a bool."""
    values = {item.name: parsed.get(item.name) for item in attributes}
    for item in attributes:
        if item.kind is BOOL and item.name in parsed:
            values[item.name] = bool(parsed[item.name])
    return values


def one_for_each(returned: Any, outputs: int) -> Sequence[Any] | None:
    """A function's results in a sequence, or None if it returned the wrong number of them."""
    if outputs == 1:
        return [returned]
    return returned if isinstance(returned, tuple | list) and len(returned) == outputs else None


def _is_indented(line: str) -> bool:
    return line.startswith(" ")


def describe(error: BaseException) -> str:
    """An exception that was just caught around a user's function, and that function's line."""
    # The type and message, then any notes. A SyntaxError puts indented lines of source before them.
    lines = traceback.format_exception_only(error)
    text = "; ".join(line.strip() for line in itertools.dropwhile(_is_indented, lines))
    frames = traceback.extract_tb(error.__traceback__)[1:]  # the first is the catcher's
    return f"{text} ({frames[0].filename}, line {frames[0].lineno})" if frames else text
