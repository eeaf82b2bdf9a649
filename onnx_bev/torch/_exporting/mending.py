"""Calls that the tracing exporter cannot translate, rewritten while a model is traced.

OpenPCDet's PV-RCNN makes all of them, so its users could not avoid them without editing it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def _set_item(tensor: Tensor, index: Any, value: Any) -> None:
    is_mask = isinstance(index, Tensor) and index.dtype == torch.bool
    if isinstance(value, Tensor):
        tensor[_with_a_traced_length(tensor, index, value)] = value
    elif is_mask:
        _fill(tensor, index, value)
    else:
        tensor[index] = value


def _fill(tensor: Tensor, mask: Tensor, value: float) -> None:
    """The exporter lines up the mask of `x[mask] = 0` with the last axes, not the first."""
    while mask.dim() < tensor.dim():
        mask = mask.unsqueeze(-1)
    tensor.masked_fill_(mask, value)


def _with_a_traced_length(tensor: Tensor, index: Any, rows: Tensor) -> Any:
    """In `x[frame, :len(rows)] = rows`, `len` is recorded as a constant. `rows.size(0)` is not."""
    steps = index if isinstance(index, tuple) else (index,)
    axis = tensor.dim() - rows.dim()  # the axis that the rows go along
    if not 0 <= axis < len(steps) or rows.dim() == 0:
        return index
    before, span, after = steps[:axis], steps[axis], steps[axis + 1 :]
    is_plain = all(type(step) is int for step in before) and isinstance(span, slice)
    if not is_plain or type(span.stop) is not int or span != slice(len(rows)):
        return index
    return (*before, slice(rows.size(0)), *after)


def _with_a_fixed_window(pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A window is an attribute in ONNX, so the exporter refuses one such as `[1, x.size(3)]`."""

    def fixed(input: Tensor, kernel_size: Any, *args: Any, **kwargs: Any) -> Tensor:
        is_listed = isinstance(kernel_size, Sequence)
        window = [int(size) for size in kernel_size] if is_listed else int(kernel_size)
        return pool(input, window, *args, **kwargs)

    return fixed


_POOLS = (
    functional.max_pool1d,
    functional.max_pool2d,
    functional.avg_pool1d,
    functional.avg_pool2d,
)
_MENDED: dict[Any, Callable[..., Any]] = {
    Tensor.__setitem__: _set_item,
    **{pool: _with_a_fixed_window(pool) for pool in _POOLS},
}


class Mending(TorchFunctionMode):
    """Inside `with Mending():`, those calls take forms that mean the same and export rightly."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return _MENDED.get(func, func)(*args, **(kwargs or {}))
