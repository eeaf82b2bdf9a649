"""Printing text that may hold names from the user's files."""

from __future__ import annotations

import contextlib
import logging
import shlex
import sys
from collections.abc import Iterator
from typing import TextIO

from tqdm import tqdm

from onnx_bev._text import escaped, one_line
from onnx_bev.frames._advice import NeedsArguments


def error_line(error: BaseException) -> str:
    """Where the library names Python's arguments, this names the flags."""
    if isinstance(error, NeedsArguments):
        flags = (f"--{name} {shlex.quote(str(value))}" for name, value in error.arguments.items())
        return f"error: {error.problem}. {error.remedy} {' '.join(flags)}"
    return f"error: {str(error) or 'out of memory'}"


def say(text: str, file: TextIO | None = None) -> None:
    """Print lines, above the progress bar if there is one."""
    file = file or sys.stdout
    lines = "\n".join(map(one_line, text.split("\n")))
    tqdm.write(escaped(lines, file.encoding or "utf-8"), file)


def warn(text: str) -> None:
    say(one_line(f"warning: {text}"), sys.stderr)


class _CompilingNote(logging.Handler):
    """Explains the wait, once."""

    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger(record.name).removeHandler(self)
        note = (
            "compiling kernels for this CPU, which takes some seconds; later runs will reuse them"
        )
        say(note, sys.stderr)


@contextlib.contextmanager
def noting_any_compiling() -> Iterator[None]:
    log, note = logging.getLogger("onnx_bev.compiling"), _CompilingNote()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(note)
    try:
        yield
    finally:
        log.removeHandler(note)
        log.setLevel(level)
