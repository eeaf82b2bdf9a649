"""`tensor[index] = value`, in forms that the tracing exporter gets right."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def set_item(tensor: Tensor, index: Any, value: Any) -> None:
    mask = _only_mask(index)
    if mask is None:
        index = _with_positions_for_masks(index)
    if not isinstance(value, Tensor):
        if mask is None:
            tensor[index] = value
        else:
            _fill(tensor, mask, value)
    elif _is_one_column(tensor, index) and value.dim() == tensor.dim() - 1:
        _set_column(tensor, index[-1], value)
    else:
        tensor[index] = value


def _takes_all(step: Any) -> bool:
    return step is ... or (isinstance(step, slice) and step == slice(None))


def _is_one_column(tensor: Tensor, index: Any) -> bool:
    """As in `boxes[..., 6]` or `boxes[:, 6]`."""
    if not isinstance(index, tuple) or len(index) < 2:
        return False
    *before, column = index
    reaches_last_axis = before[0] is ... or len(index) == tensor.dim()
    is_number = type(column) is int and column >= 0
    return is_number and reaches_last_axis and all(map(_takes_all, before))


def _set_column(tensor: Tensor, column: int, value: Tensor) -> None:
    """The exporter would build a list of every element's coordinates, in each run."""
    new = value.to(tensor.dtype).expand(tensor.shape[:-1]).unsqueeze(-1)
    tensor.copy_(torch.cat([tensor[..., :column], new, tensor[..., column + 1 :]], -1))


def _with_positions_for_masks(index: Any) -> Any:
    """The exporter takes the mask of `x[mask, 0:3] = 0` for a list of rows."""

    def is_mask(step: Any) -> bool:
        return isinstance(step, Tensor) and step.dtype == torch.bool and step.dim() == 1

    if not isinstance(index, tuple):
        return index
    return tuple(step.nonzero()[:, 0] if is_mask(step) else step for step in index)


def _only_mask(index: Any) -> Tensor | None:
    """The mask of `x[mask]`, or of `x[mask, :]` and `x[mask, ...]`, which mean the same."""
    first, *rest = index if isinstance(index, tuple) and index else (index,)
    is_mask = isinstance(first, Tensor) and first.dtype == torch.bool
    return first if is_mask and all(map(_takes_all, rest)) else None


def _fill(tensor: Tensor, mask: Tensor, value: float) -> None:
    """The exporter lines up the mask of `x[mask] = 0` with the last axes, not the first."""
    while mask.dim() < tensor.dim():
        mask = mask.unsqueeze(-1)
    tensor.masked_fill_(mask, value)
