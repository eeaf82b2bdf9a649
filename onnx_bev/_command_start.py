"""Lets Ctrl-C end the command quietly while the package is still being imported.

Importing `onnx_bev` registers its schemas, so it imports onnx, which takes most of a second. That
comes before the command's `main` can catch anything. So the package imports this module first.
It changes nothing for any other program.
"""

from __future__ import annotations

import os
import signal
import sys
from types import FrameType

INTERRUPTED = 128 + signal.SIGINT
"""The exit status after Ctrl-C."""


def _is_the_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is still looking for the module, whose name is the word before
        return sys.orig_argv[-len(sys.argv) :][:1] in (["onnx_bev"], ["-monnx_bev"])
    return os.path.basename(program) in ("onnx-bev", "onnx-bev.exe")


def _end_at_once(number: int, frame: FrameType | None) -> None:
    os._exit(INTERRUPTED)


def restore_ctrl_c() -> None:
    """Make Ctrl-C raise KeyboardInterrupt again."""
    if signal.getsignal(signal.SIGINT) is _end_at_once:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _end_at_once)
