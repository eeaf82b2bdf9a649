"""Functions of one tensor that PyTorch has for more types than the tracing exporter does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._export.arithmetic import truncate
from onnx_bev.torch._export.mixed_types import SMALL_TYPES, as_type
from onnx_bev.torch._export.modes import Rewrites, spellings

_Function = Callable[..., Any]


def _of_floats(function: _Function) -> _Function:
    """As `exp` is."""

    def rewritten(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        dtype = input.dtype if input.is_floating_point() else torch.get_default_dtype()
        return function(as_type(input, dtype), *args, **kwargs)

    return rewritten


def _giving_int64(function: _Function) -> _Function:
    """As `cumsum` and `argmax` do for every integer type."""

    def rewritten(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if (dtype := kwargs.pop("dtype", None)) is not None:
            return as_type(rewritten(as_type(input, dtype), *args, **kwargs), dtype)
        wide = input if input.is_floating_point() else as_type(input, torch.int64)
        return function(wide, *args, **kwargs)

    return rewritten


def _keeping_the_type(function: _Function) -> _Function:
    """As `abs` does, and `sort` for the first of its results."""

    def rewritten(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        has_two_operands = any(isinstance(item, Tensor) for item in args)  # as in `max(a, b)`
        if input.dtype not in SMALL_TYPES or has_two_operands:
            return function(input, *args, **kwargs)
        results = function(input.int(), *args, **kwargs)
        if isinstance(results, Tensor):
            return results.to(input.dtype)
        return type(results)([results[0].to(input.dtype), *results[1:]])

    return rewritten


def _of_truth_values(function: _Function) -> _Function:
    """As `any` is. The exporter would cut 0.5 down to 0, and let 1 and -1 cancel."""

    def rewritten(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = function(as_type(input, torch.bool), *args, **kwargs)
        return result.to(torch.uint8) if input.dtype == torch.uint8 else result

    return rewritten


def _rounding(function: _Function) -> _Function:
    """As `floor` is, which copies integers."""
    return lambda input, *args, **kwargs: (
        function(input, *args, **kwargs) if input.is_floating_point() else input.clone()
    )


def _nonzero(input: Tensor, **kwargs: Any) -> Any:
    return as_type(input, torch.bool).nonzero(**kwargs)


def _always_stable(function: _Function) -> _Function:
    """As `sort` is in a file: TopK keeps ties in order. The exporter refuses the flag."""
    return lambda *args, stable=False, **kwargs: function(*args, **kwargs)


def _count_nonzero(input: Tensor, dim: Any = None) -> Tensor:
    flags = as_type(input, torch.bool).long()
    return flags.sum() if dim is None else flags.sum(dim)


def _square(input: Tensor) -> Tensor:
    return (input.long() if input.dtype == torch.bool else input) ** 2


def _bitwise_not(input: Tensor) -> Tensor:
    return ~input if input.dtype == torch.bool else -1 - input


_KINDS = {
    _of_floats: "atan cos exp log log2 reciprocal rsqrt sigmoid sin sqrt tanh",
    _giving_int64: "argmax argmin cumsum prod sum",
    _keeping_the_type: "abs amax amin max min neg sign tril triu",
    _of_truth_values: "all any",
    _rounding: "ceil floor round",
}
REWRITES: Rewrites = {
    **{function: kind(function) for kind, names in _KINDS.items() for function in spellings(names)},
    **{sort: _always_stable(_keeping_the_type(sort)) for sort in spellings("sort")},
    **{sort: _always_stable(_giving_int64(sort)) for sort in spellings("argsort")},
    **dict.fromkeys(spellings("trunc fix"), _rounding(truncate)),
    **dict.fromkeys(spellings("frac"), lambda input: input - truncate(input)),
    **dict.fromkeys(spellings("nonzero"), _nonzero),
    **dict.fromkeys(spellings("count_nonzero"), _count_nonzero),
    **dict.fromkeys(spellings("square"), _square),
    **dict.fromkeys([*spellings("bitwise_not"), Tensor.__invert__], _bitwise_not),
}
