"""Forms of `len`, `min` and `max` that a trace can follow, for the modules of a model.

Python's own give plain numbers, so `min(50, len(x))` would hold for one size only. While tracing,
`x.shape[0]` is a tensor, and these keep it one.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._export.modes import Call, Mode
from onnx_bev.torch._export.source_lines import is_users, model_frames

Namespace = dict[str, Any]
"""A module's globals."""

_READ_SIZES = {"shape", "size", "numel", "nelement", "__len__", "item"}


def _is_count(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() == 0 and value.dtype == torch.int64


def _extreme(builtin: Callable[..., Any], of_tensors: Callable[..., Tensor]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = args[0] if len(args) == 1 else args
        is_listed = isinstance(items, list | tuple) and not kwargs and torch.jit.is_tracing()
        if not is_listed or not any(map(_is_count, items)):
            return builtin(*args, **kwargs)
        if not all(_is_count(item) or type(item) is int for item in items):
            return builtin(*args, **kwargs)
        return functools.reduce(of_tensors, map(torch.as_tensor, items))

    return extreme


def _len(item: Any) -> Any:
    if not torch.jit.is_tracing():  # on another thread
        return len(item)
    if isinstance(item, Tensor):
        return item.shape[0] if item.dim() else len(item)
    # A class of boxes returns its tensor's length, which the builtin would make a plain number.
    method = getattr(type(item), "__len__", None)
    return method(item) if inspect.isfunction(method) else len(item)


_BUILTINS = {"len": _len, "min": _extreme(min, torch.minimum), "max": _extreme(max, torch.maximum)}


class SizeReaders(Mode):
    """Notes which of the user's modules read sizes, while PyTorch runs a model as usual."""

    def __init__(self) -> None:
        super().__init__()
        self.namespaces: dict[int, Namespace] = {}

    def handle(self, call: Call) -> Any:
        if call.name in _READ_SIZES:
            frames = filter(is_users, model_frames())
            self.namespaces.update((id(frame.f_globals), frame.f_globals) for frame in frames)
        return call.run()


@contextlib.contextmanager
def installed_in(namespaces: Iterable[Namespace]) -> Iterator[None]:
    """Give these modules the builtins that trace, unless they have their own under those names."""
    with contextlib.ExitStack() as stack:
        for namespace in namespaces:
            for name in _BUILTINS.keys() - namespace.keys():
                namespace[name] = _BUILTINS[name]
                stack.callback(namespace.pop, name)
        yield
