"""What a kernel gets besides its inputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from onnx_bev._compute import threads as _threads
from onnx_bev._compute.buffers import Buffers
from onnx_bev._opdef import Array

_WAKE_NS = 150_000
"""The least work, in estimated nanoseconds, for which waking one more thread pays."""


class Prepared(NamedTuple):
    """What a kernel's `prepare` made of a node's constant inputs."""

    data: Any
    """The kernel finds this in `Context.prepared`."""
    replaces: tuple[str, ...]
    """The inputs that `data` stands for. They are freed, and the kernel gets None for them."""


class Context:
    """Threads and memory for the calls of one node.

    Args:
        threads: The most threads to use; 0 for every core.
        shared: The buffers of the node's session. Without them, results have memory of their own.
    """

    def __init__(self, threads: int = 0, shared: Buffers | None = None) -> None:
        self.threads = threads if threads > 0 else _threads.CORES
        self.prepared: Any = None
        self._shared = Buffers() if shared is None else shared
        self._private = Buffers()
        self._token = object()  # stands for this node in a buffer, without keeping it alive

    def buffer(self, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """An array for an output or scratch. It may hold anything, and other nodes reuse it."""
        return self._shared[name].view(shape, dtype)

    def zeroed_once(
        self, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32
    ) -> Array:
        """Like `buffer`, for an output that is mostly zeros.

        It holds either zeros or this node's last result on this thread. So the kernel need only
        overwrite or clear the elements that it wrote last time.
        """
        return self._shared[name].view(shape, dtype, self._token)

    def state(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An array that this node keeps between its calls on one thread. It starts as zeros."""
        return self._private[name].view(shape, dtype, self._token)

    def parts(self, nanoseconds: float, per_thread: int = 1) -> int:
        """Into how many parts to split work of about that cost."""
        useful_threads = min(self.threads, int(nanoseconds // _WAKE_NS))
        return useful_threads * per_thread if useful_threads > 1 else 1

    def each(self, parts: int, task: Callable[[int], object]) -> None:
        """Run `task(0)` to `task(parts - 1)`, in any order, on at most this node's threads."""
        if parts == 1:
            task(0)
        else:
            _threads.run(task, parts, self.threads)

    def split(
        self,
        count: int,
        nanoseconds: float,
        kernel: Callable[..., object],
        *args: Any,
        per_thread: int = 2,
    ) -> None:
        """Cover range(count) with calls of `kernel(*args, start, stop)`."""
        if count == 0:
            return
        if nanoseconds < 2 * _WAKE_NS:  # too little to share, so spare the steps below
            kernel(*args, 0, count)
            return
        parts = min(count, self.parts(nanoseconds, per_thread))

        def run_part(part: int) -> None:
            kernel(*args, count * part // parts, count * (part + 1) // parts)

        self.each(parts, run_part)
