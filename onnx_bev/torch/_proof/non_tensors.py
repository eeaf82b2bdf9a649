"""What goes into a model, or comes out of it, that a file cannot take or give."""

from __future__ import annotations

import enum
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnx_bev._opdef import Array

_DEEPEST = 8
_HOLD_NO_DATA = (str, bytes, type, enum.Enum, types.ModuleType, types.FunctionType, torch.nn.Module)


def as_array(tensor: Tensor) -> Array:
    """A copy. NumPy has no bfloat16."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()


def _contents(item: Any, depth: int = 0) -> Iterator[Any]:
    """The arrays and plain values in an object, whose `repr` may show only some of them."""
    if isinstance(item, Tensor):
        yield as_array(item)
    elif isinstance(item, (np.ndarray, *_HOLD_NO_DATA)) or depth > _DEEPEST:
        yield item
    elif isinstance(item, list | tuple | Mapping):
        for part in item.items() if isinstance(item, Mapping) else item:
            yield from _contents(part, depth + 1)
    elif hasattr(item, "__dict__") or hasattr(item, "__slots__"):
        names = [*getattr(item, "__dict__", ()), *getattr(item, "__slots__", ())]
        yield from _contents({name: getattr(item, name, None) for name in names}, depth + 1)
    else:
        yield item


def holds_arrays(item: Any) -> bool:
    return any(isinstance(part, np.ndarray) for part in _contents(item))


def is_same(first: Any, second: Any) -> bool:
    """Whether two arguments that are no tensors hold the same things."""

    def summary(item: Any) -> list[Any]:
        return [
            (part.dtype, part.shape, part.tobytes()) if isinstance(part, np.ndarray) else repr(part)
            for part in _contents(item)
        ]

    return first is second or (type(first) is type(second) and summary(first) == summary(second))


def is_a_result(item: Any) -> bool:
    """Whether something that a model returns, and that is no tensor, would be missed."""
    is_number = isinstance(item, int | float | np.number) and not isinstance(item, bool)
    return is_number or holds_arrays(item)
