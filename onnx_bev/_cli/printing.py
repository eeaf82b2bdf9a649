"""Printing text that may hold names from the user's files."""

from __future__ import annotations

import sys
from typing import TextIO

from tqdm import tqdm

from onnx_bev._text import escaped, one_line


def say(text: str, file: TextIO | None = None) -> None:
    """Print lines, above the progress bar if there is one."""
    file = file or sys.stdout
    lines = "\n".join(map(one_line, text.split("\n")))
    tqdm.write(escaped(lines, file.encoding or "utf-8"), file)
