"""Memory that outlives a call.

Fresh memory costs a page fault for every 4 kB, which is more than most kernels spend on filling
it. A session copies each result before the next node runs, so its nodes can all write to the same
memory, run after run.
"""

from __future__ import annotations

import math
import threading

import numpy as np
import numpy.typing as npt

from onnx_bev._opdef import Array

_CACHE_LINE = 64
_GROWTH = 1.5
"""A buffer grows by at least this factor, so a size that creeps up seldom needs new memory."""


class Buffer:
    """Memory that starts at a cache line, and grows to the largest array that was asked of it."""

    def __init__(self) -> None:
        self.owner: object = None
        """Whoever may rely on the contents, if anyone."""
        self._memory = np.zeros(0, np.uint8)
        self._array: Array = self._memory
        self._is_new = True

    def view(self, shape: tuple[int, ...], dtype: npt.DTypeLike, owner: object = None) -> Array:
        """The memory as an array.

        With an `owner`, it holds what that owner left in it, or zeros if it has had another use
        since. Without one it may hold anything.
        """
        if self._array.shape != shape or self._array.dtype != dtype:
            self._reshape(shape, np.dtype(dtype))
        if owner is not None and owner is not self.owner and not self._is_new:
            self._array.fill(0)
        self.owner = owner
        self._is_new = False
        return self._array

    def _reshape(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        size = math.prod(shape) * dtype.itemsize
        if size > len(self._memory):
            capacity = max(size, int(len(self._memory) * _GROWTH))
            memory = np.zeros(capacity + _CACHE_LINE, np.uint8)
            start = -memory.ctypes.data % _CACHE_LINE
            self._memory = memory[start : start + capacity]
            self._is_new = True
        self._array = self._memory[:size].view(dtype).reshape(shape)
        self.owner = None


class Buffers(threading.local):
    """Buffers by name. Each thread has its own, which are freed when it ends."""

    def __init__(self) -> None:
        self.by_name: dict[str, Buffer] = {}

    def __getitem__(self, name: str) -> Buffer:
        if name not in self.by_name:
            self.by_name[name] = Buffer()
        return self.by_name[name]
