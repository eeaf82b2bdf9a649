"""Sizes that are read from an int32 tensor, as the batch size `coors[-1, 0] + 1` is.

PyTorch takes any integer tensor of one element for a size. The tracing exporter needs an int64.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from onnx_bev.torch._export.modes import Rewrites, spellings, with_tensors

_NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32)


def as_int64(item: Any) -> Any:
    """`item` with an int64 for each single integer that is a tensor."""

    def widened(tensor: Tensor) -> Tensor:
        return tensor.long() if tensor.dim() == 0 and tensor.dtype in _NARROW_INTEGERS else tensor

    return with_tensors(widened, tuple(item) if isinstance(item, torch.Size) else item)


def _taking_sizes(function: Callable[..., Any], first: int) -> Callable[..., Any]:
    """`first` is the slot of the first argument that can be a size."""

    def rewritten(*args: Any, **kwargs: Any) -> Any:
        return function(*args[:first], *as_int64(args[first:]), **as_int64(kwargs))

    return rewritten


_FACTORIES = spellings("arange empty eye ones rand randn zeros")
_AFTER_A_TENSOR: list[Any] = [
    *spellings("new_empty new_ones new_zeros"),
    *spellings("broadcast_to expand repeat reshape tile unflatten view"),
    *spellings("narrow select split topk"),
    *(functional.interpolate, functional.one_hot, functional.pad),
]
REWRITES: Rewrites = {
    **{function: _taking_sizes(function, 0) for function in _FACTORIES},
    **{function: _taking_sizes(function, 1) for function in _AFTER_A_TENSOR},
}
