"""`//` as Python and PyTorch round it, under the default exporter."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from onnx_bev.torch._export import arithmetic
from onnx_bev.torch._export.modes import Rewrites, spellings
from onnx_bev.torch._export.source_lines import is_users


def flooring_sizes() -> contextlib.AbstractContextManager[Any]:
    """The exporter rounds a size's `//` toward zero. It spoils `-(-n // 2)` and `(n - 9) // 2`."""
    divide = torch.SymInt.__floordiv__

    def floor_divide(size: Any, divisor: Any) -> Any:
        is_a_count = isinstance(divisor, int | torch.SymInt) and is_users(sys._getframe(1))
        if not is_a_count or statically_known_true((size >= 0) & (divisor > 0)):
            return divide(size, divisor)
        return divide(size - size % divisor, divisor)

    return mock.patch.object(torch.SymInt, "__floordiv__", floor_divide)


def _flooring_floats(function: Callable[..., Tensor], always: bool) -> Callable[..., Tensor]:
    """The exporter floors the rounded quotient, which can put a point in the next cell."""

    def rewritten(input: Any, other: Any, **kwargs: Any) -> Tensor:
        floors = always or kwargs == {"rounding_mode": "floor"}
        if not floors or not isinstance(input, Tensor) or not input.is_floating_point():
            return function(input, other, **kwargs)
        if not isinstance(other, Tensor):
            other = torch.scalar_tensor(other, dtype=input.dtype)
        return arithmetic.floor_divide(input, other)

    return rewritten


REWRITES: Rewrites = {
    **{
        item: _flooring_floats(item, always=True) for item in spellings("floor_divide __floordiv__")
    },
    **{item: _flooring_floats(item, always=False) for item in spellings("div divide")},
}
