"""How an exception gets from one of our nodes to the caller of `run`.

A Python operator cannot raise, and a provider need not fail on any input that we could give its
nodes. So the exception waits here, with the thread, and is raised when onnxruntime returns. That
relies on sequential execution, in which every node runs on the caller's thread.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import onnxruntime

from onnx_bev._runtime import lifecycle


class _Current(threading.local):
    failure: BaseException | None = None
    own_options: onnxruntime.RunOptions | None = None
    """The run's options, unless they are the user's, which other runs may share."""


current = _Current()


def fail(error: BaseException) -> None:
    """Make this thread's run end with `error`, unless it has failed already."""
    if current.failure is None:
        current.failure = error
    if current.own_options is not None:
        current.own_options.terminate = True  # this stops the run without a line in the log


def _run_and_raise(run: Callable[[Any], Any], run_options: Any) -> Any:
    try:
        result = run(run_options)
    except Exception:
        if current.failure is None:  # or else onnxruntime's error only follows from ours
            raise
    if current.failure is not None:
        raise current.failure
    return result


def guarded(run: Callable[[Any], Any], run_options: Any) -> Any:
    """Call `run(options)`, and raise what one of our nodes met in it."""
    outer = current.failure, current.own_options  # a signal handler may start a run inside a run
    own_options = onnxruntime.RunOptions() if run_options is None else None
    current.failure, current.own_options = None, own_options
    try:
        return lifecycle.protect(_run_and_raise, run, own_options or run_options)
    finally:
        current.failure, current.own_options = outer
