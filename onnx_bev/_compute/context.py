"""What a kernel gets besides its inputs."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from onnx_bev._compute import threads as _threads
from onnx_bev._spec import Array

_CACHE_LINE = 64
_WAKE_NS = 150_000
"""The least work, in estimated nanoseconds, for which waking one more thread pays."""


class Context:
    """Threads and memory for the calls of one node."""

    def __init__(self, threads: int = 0) -> None:
        self.threads = threads if threads > 0 else _threads.CORES
        self.prepared: Any = None
        """What the kernel's `prepare` made of the node's constant inputs."""
        self._local = threading.local()

    def buffer(self, name: str, shape: tuple[int, ...], dtype: npt.DTypeLike = np.float32) -> Array:
        """A line-aligned array: zeros at first, then whatever this thread's last call left in it.

        A session copies each result at once, so its nodes can skip the page faults of fresh memory.
        """
        buffers = self._local.__dict__
        array = buffers.get(name)
        if array is None or array.shape != shape:
            size = math.prod(shape) * np.dtype(dtype).itemsize
            memory = np.zeros(size + _CACHE_LINE, np.uint8)
            start = -memory.ctypes.data % _CACHE_LINE
            array = buffers[name] = memory[start : start + size].view(dtype).reshape(shape)
        return array

    def parts(self, nanoseconds: float, per_thread: int = 1) -> int:
        """Into how many parts to split work of about that cost."""
        useful = min(self.threads, int(nanoseconds // _WAKE_NS))
        return useful * per_thread if useful > 1 else 1

    def each(self, parts: int, task: Callable[[int], object]) -> None:
        """Run `task(0)` to `task(parts - 1)`, in any order, on at most this node's threads."""
        if parts == 1:
            task(0)
        else:
            _threads.run(task, parts, self.threads)

    def split(
        self, count: int, nanoseconds: float, kernel: Callable[..., object], *args: Any, per_thread: int = 2
    ) -> None:
        """Cover range(count) with calls of `kernel(*args, start, stop)`."""
        parts = 1 if count and nanoseconds < 2 * _WAKE_NS else min(count, self.parts(nanoseconds, per_thread))
        if parts == 1:
            kernel(*args, 0, count)
        elif parts:
            self.each(parts, lambda part: kernel(*args, count * part // parts, count * (part + 1) // parts))
