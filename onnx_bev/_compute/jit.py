"""Compiling kernels with numba, once per machine.

Kernels index with unsigned integers wherever a loop is hot, which is why they are full of
`np.uint64(...)`. numba lets a negative index count from the end, as Python does, and tests every
signed index for that. The test costs time and keeps LLVM from vectorising the loop. An unsigned
index needs none. The cast comes last, because in numba `uint64 + int64` is not unsigned.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from typing import Any

import numba

from onnx_bev._compute import caching
from onnx_bev._private_names import NameIsGone, private

private("numba.core.registry:cpu_target.options._nrt", "Compiling the kernels")


def _hold_the_compiler_across_forks() -> None:
    """A child forked while another thread compiles would wait for the compiler's lock for ever."""
    try:
        lock = private("numba.core.compiler_lock:global_compiler_lock", "Forking safely")
    except NameIsGone as error:
        warnings.warn(str(error), stacklevel=1)
        return
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


if hasattr(os, "register_at_fork"):
    _hold_the_compiler_across_forks()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, bounds checks or fast-math."""
    function.__qualname__ = caching.cache_name(function)
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    caching.keep_on_disk(compiled)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A step of a kernel. It is inlined, and Python cannot call it.

    It must not allocate or return an array. In exchange it is compiled without reference counting,
    which would cost two atomic operations for each array that is passed to it.
    """
    return numba.njit(
        error_model="numpy",
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )(function)
