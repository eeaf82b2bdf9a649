"""Showing text that may hold names from the user's files."""

from __future__ import annotations


def one_line(text: str) -> str:
    """`text` with its control characters made visible, so that they cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escaped(text: str, encoding: str) -> str:
    """`text` with an escape for each character that the encoding lacks."""
    return text.encode(encoding, "backslashreplace").decode(encoding)
