"""Silencing the exporters, which print, log and warn by the page even when they succeed.

Streams and handlers belong to the whole process, so only what the exporting thread says is dropped.
"""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any, TextIO
from unittest import mock

import torch

_EXPORTERS_MODULES = r"(torch|onnx|onnx_ir|onnxscript|onnx_bev|contextlib|copyreg)\b"
_silenced: set[int] = set()


def _is_heard(*ignored: Any) -> bool:
    return threading.get_ident() not in _silenced


class _Stream:
    """It works on after the export, since a module imported meanwhile may have kept it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(text) if _is_heard() else len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _handlers() -> set[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {handler for logger in loggers for handler in getattr(logger, "handlers", ())}


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        _silenced.add(threading.get_ident())
        stack.callback(_silenced.discard, threading.get_ident())
        for handler in _handlers():
            handler.addFilter(_is_heard)
            stack.callback(handler.removeFilter, _is_heard)
        for name in ("stdout", "stderr"):
            if (stream := getattr(sys, name)) is not None:
                stack.enter_context(mock.patch.object(sys, name, _Stream(stream)))
        # When it fails, the tracing exporter prints its whole graph through this, from C++.
        stack.enter_context(mock.patch.object(torch._C, "_jit_onnx_log", create=True))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", category=torch.jit.TracerWarning)
        warnings.filterwarnings("ignore", module=_EXPORTERS_MODULES)
        yield
