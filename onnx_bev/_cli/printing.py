"""Printing text that may hold names from the user's files."""

from __future__ import annotations

import sys
from typing import TextIO

from tqdm import tqdm


def one_line(text: str) -> str:
    """`text` with its control characters made visible, so that they cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escaped(text: str, encoding: str) -> str:
    """`text` with an escape for each character that the encoding lacks."""
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str, file: TextIO | None = None) -> None:
    """Print lines, above the progress bar if there is one."""
    file = file or sys.stdout
    lines = "\n".join(map(one_line, text.split("\n")))
    tqdm.write(escaped(lines, file.encoding or "utf-8"), file)
