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
    stoppable: onnxruntime.RunOptions | None = None
    """The run's options, if `fail` may set their `terminate`."""
    kept: Any = None
    """In a run, a dict in which a node can leave things for later nodes."""


current = _Current()


def fail(error: BaseException) -> None:
    """Make this thread's run end with `error`, unless it has failed already."""
    if current.failure is None:
        current.failure = error
    if current.stoppable is not None:
        current.stoppable.terminate = True  # this stops the run without a line in the log


def _run_and_raise(run: Callable[[Any], Any], run_options: Any) -> Any:
    try:
        result = run(run_options)
    except Exception:
        if current.failure is None:  # or else onnxruntime's error only follows from ours
            raise
    if current.failure is not None:
        raise current.failure
    return result


def guarded(run: Callable[[Any], Any], run_options: Any, cpu_only: bool) -> Any:
    """Call `run(options)`, and raise what one of our nodes met in it.

    Other runs may share the user's RunOptions, so on the CPU it is left to the next node to fail.
    OpenVINO's provider never recovers from a failed node, so with others they do stop the run.
    """
    if run_options is None:
        stoppable = run_options = onnxruntime.RunOptions()
    else:
        stoppable = None if cpu_only or run_options.terminate else run_options
    # A signal handler may start a run inside a run.
    outer = current.failure, current.stoppable, current.kept
    current.failure, current.stoppable, current.kept = None, stoppable, {}
    try:
        return lifecycle.protect(_run_and_raise, run, run_options)
    finally:
        if stoppable is not None and current.failure is not None:
            stoppable.terminate = False
        current.failure, current.stoppable, current.kept = outer
