"""Keeping compiled kernels on disk, and noticing when one is out of date."""

from __future__ import annotations

import ast
import contextlib
import functools
import logging
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from onnx_bev._private_names import NameIsGone, private

_FEATURE = "Keeping compiled kernels for the next process"
_log = logging.getLogger("onnx_bev.compiling")


@functools.cache
def _source(module: str) -> bytes:
    return Path(sys.modules[module].__file__ or "").read_bytes()


@functools.cache
def _imports(module: str) -> list[str]:
    """The modules that a module imports at its top, from onnx_bev or from its own package."""
    packages = ("onnx_bev", module.partition(".")[0])

    def named() -> Iterator[str]:
        for statement in ast.parse(_source(module)).body:
            if isinstance(statement, ast.Import):
                yield from (alias.name for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                yield statement.module or ""
                yield from (f"{statement.module}.{alias.name}" for alias in statement.names)

    return [name for name in named() if name.partition(".")[0] in packages and name in sys.modules]


@functools.cache
def _stamp(module: str) -> str:
    """A checksum of a module and of all that it imports, however indirectly."""
    reached, pending = {module}, [module]
    while pending:
        new = set(_imports(pending.pop())) - reached
        reached |= new
        pending += new
    return f"{zlib.crc32(b''.join(map(_source, sorted(reached)))):08x}"


def cache_name(function: Callable[..., Any]) -> str:
    """A name that changes with everything that numba builds into the compiled code.

    numba builds in the helpers that a kernel calls and the constants that it reads, but notices an
    edit only in the kernel's own file. And closures over different constants need different names,
    or their cached symbols collide.
    """
    constants = [str(cell.cell_contents) for cell in function.__closure__ or ()]
    return "_".join([function.__name__, *constants, _stamp(function.__module__)])


@functools.cache
def _cache_class() -> Any:
    stock: Any = private("numba.core.caching:FunctionCache", _FEATURE)

    class OptionalCache(stock):
        """numba's cache, except that a damaged file or a full disk costs only a recompile."""

        def load_overload(self, signature: Any, target_context: Any) -> Any:
            try:
                loaded = super().load_overload(signature, target_context)
            except Exception:  # a damaged file can fail to load in any way
                with contextlib.suppress(OSError):
                    self.flush()  # writes an empty index, so that the next save succeeds
                loaded = None
            if loaded is None:
                _log.info("compiling a kernel for this CPU")
            return loaded

        def save_overload(self, signature: Any, data: Any) -> None:
            with contextlib.suppress(Exception):
                super().save_overload(signature, data)

    return OptionalCache


def keep_on_disk(compiled: Any) -> None:
    """Give a numba function the cache. Without one it still runs, but each process compiles it."""
    try:
        if not hasattr(compiled, "_cache"):
            raise NameIsGone("numba.core.dispatcher:Dispatcher._cache", _FEATURE)
        with contextlib.suppress(RuntimeError):  # no folder for the cache is writable
            compiled._cache = _cache_class()(compiled.py_func)
    except NameIsGone as error:
        warnings.warn(str(error), stacklevel=1)
