"""The worker pool for kernels that release the GIL.

numba's own pools are unsafe here. OpenMP kills forked children, and workqueue aborts when two
threads call it at once.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """A thread pool that a forked child starts afresh."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        on_fork(self._reset)

    def _reset(self) -> None:
        self.executor = ThreadPoolExecutor(CORES, self._name)


def on_fork(callback: Callable[[], None]) -> None:
    """Call `callback` in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=callback)


_pool = Pool("onnx_bev-kernel")


def run(task: Callable[[int], object], parts: int, threads: int) -> None:
    """Share the parts between the caller and up to `threads - 1` workers.

    The caller never waits for a worker that is busy elsewhere: it does those parts itself.
    """
    pending = iter(range(parts))

    def work() -> None:
        for part in pending:
            task(part)

    helpers = []
    with contextlib.suppress(RuntimeError):  # at exit, or out of threads: the caller does it all
        for _ in range(min(threads, parts) - 1):
            helpers.append(_pool.executor.submit(work))
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
