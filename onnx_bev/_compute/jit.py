"""Compiling kernels with numba, once per machine.

Kernels index with unsigned integers wherever a loop is hot, which is why they are full of
`np.uint64(...)`. numba lets a negative index count from the end, as Python does, and tests every
signed index for that. The test costs time and keeps LLVM from vectorising the loop. An unsigned
index needs none. The cast comes last, because in numba `uint64 + int64` is not unsigned.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

_PACKAGE = Path(__file__).parent.parent
_SHARED_SOURCES = ("_compute/*.py", "_opdef/operator.py", "_ops/*/spec.py")
"""Where a kernel may take helpers and constants from, besides its own folder."""

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for this lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _OptionalCache(FunctionCache):
    """numba's cache, except that a damaged file or a full disk costs only a recompile."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # a damaged file can fail to load in any way
            with contextlib.suppress(OSError):
                self.flush()  # writes an empty index, so that the next save succeeds
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, data)


@functools.cache
def _checksum(folder: Path, pattern: str) -> int:
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(folder.glob(pattern))))


def _cache_name(function: Callable[..., Any]) -> str:
    """A name that changes with everything that numba builds into the compiled code.

    numba builds in the helpers that a kernel calls and the constants that it reads, but notices an
    edit only in the kernel's own file. And closures over different constants need different names,
    or their cached symbols collide.
    """
    checksums = [_checksum(_PACKAGE, pattern) for pattern in _SHARED_SOURCES]
    checksums.append(_checksum(Path(inspect.getfile(function)).parent, "*.py"))
    stamp = f"{zlib.crc32(repr(checksums).encode()):08x}"
    constants = [str(cell.cell_contents) for cell in function.__closure__ or ()]
    return "_".join([function.__name__, *constants, stamp])


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, bounds checks or fast-math."""
    function.__qualname__ = _cache_name(function)
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):  # no folder for the cache is writable
        compiled._cache = _OptionalCache(function)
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
