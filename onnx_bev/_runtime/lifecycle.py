"""Signals, interpreter exit and fork: each can kill a process that is inside a Python operator.

An exception that escapes an operator aborts the process, and a signal handler can raise one in the
extension's own Python code, where we cannot catch it. So while the main thread runs a session,
handlers still run on time, but what they raise is held back until it is safe.
"""

from __future__ import annotations

import _signal  # `signal` wraps these in enum conversions that cost more than a small operator
import atexit
import ctypes
import signal
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

# Its exit handler must be registered before ours, so that it runs after ours.
import onnx_bev._extension  # noqa: F401
from onnx_bev._compute.threads import on_fork
from onnx_bev._errors import Error

_NAMES = ("SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_SIGNALS = [int(getattr(signal, name)) for name in _NAMES if hasattr(signal, name)]

held: list[BaseException] = []
"""What signal handlers raised during the main thread's run."""
sessions: weakref.WeakSet[Any] = weakref.WeakSet()
main_thread = threading.main_thread().ident

_running: list[int] = []
_handlers: dict[int, Any] = {}
_closing = False

_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
    ("PyOS_getsig", ctypes.pythonapi)
)
_set_native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class Stopped(SystemExit):
    """Fails a run that should end early. It ends a daemon thread quietly at exit."""


def _hold(number: int, frame: Any) -> None:
    try:
        _handlers[number](number, frame)
    except BaseException as error:
        held.append(error)


def _hold_signals(swapped: dict[int, int]) -> None:
    """Put `_hold` in front of Python's handlers, and note each signal's handler in C."""
    for number in _SIGNALS:
        handler = _signal.getsignal(number)
        if callable(handler) and handler is not _hold:
            _handlers[number] = handler
            swapped[number] = _native_handler(number)
            _signal.signal(number, _hold)


def _release_signals(swapped: dict[int, int]) -> None:
    for number, native in reversed(swapped.items()):  # SIGINT last: it may raise once it is back
        if _signal.getsignal(number) is _hold:  # unless the handler installed another
            try:
                _signal.signal(number, _handlers[number])
            finally:
                # Setting a handler in Python drops any that C code, such as faulthandler, had set.
                _set_native_handler(number, native)


def _refuse_at_exit() -> None:
    if threading.current_thread().daemon:
        raise Stopped
    raise Error("cannot run a session: onnxruntime-extensions has shut down for interpreter exit")


def protect(run: Callable[..., Any], *args: Any) -> Any:
    """Call a function that may enter Python operators."""
    thread = threading.get_ident()
    swapped: dict[int, int] = {}
    _running.append(thread)
    try:
        if _closing:
            _refuse_at_exit()
        if thread == main_thread:
            _hold_signals(swapped)
        return run(*args)
    finally:
        try:
            _release_signals(swapped)
        finally:
            _running.remove(thread)
            if held and thread == main_thread:
                error = held[0]
                held.clear()
                raise error from None


def stopping() -> bool:
    """Whether an operator should fail its run, so that a long Loop ends."""
    return _closing or (bool(held) and threading.get_ident() == main_thread)


@atexit.register
def _wait_for_runs() -> None:
    """The extension's exit handler frees the callback that daemon threads' runs are using."""
    global _closing
    _closing = True
    while any(thread != threading.get_ident() for thread in _running.copy()):
        time.sleep(0.002)


def _after_fork() -> None:
    global main_thread
    main_thread = threading.get_ident()
    _running[:] = [thread for thread in _running if thread == main_thread]
    # A session's destructor would hang, joining threads that the child does not have.
    for session in sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


on_fork(_after_fork)
