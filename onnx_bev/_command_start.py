"""What the command needs while the package is still being imported.

Importing `onnx_bev` registers its schemas, so it imports onnx, which takes most of a second. That
comes before the command's `main`, so the package imports this module first. It lets Ctrl-C end the
command quietly, and holds the garbage collector back: imports and compiling make a million objects
that all stay. It changes nothing for any other program.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
from types import FrameType

INTERRUPTED = 128 + signal.SIGINT
"""The exit status after Ctrl-C."""
_USUAL_THRESHOLD, _AT_THE_START = gc.get_threshold()[0], 200_000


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


def collect_as_usual() -> None:
    """The start is over. What it made is never looked at again, also not at exit."""
    if gc.get_threshold()[0] == _AT_THE_START:
        gc.freeze()
        gc.set_threshold(_USUAL_THRESHOLD)


if _is_the_command():
    gc.set_threshold(_AT_THE_START)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _end_at_once)
