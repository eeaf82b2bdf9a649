"""Printing text that may hold names from the user's files."""

from __future__ import annotations

from typing import TextIO


def printable(text: str) -> str:
    """`text` with its control characters made visible, so that they cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str, file: TextIO | None = None) -> None:
    print(printable(text), file=file)
