"""`torch_scatter`'s sum, mean and maximum, on DynamicScatter.

The real ones do not export: the maximum is a compiled operator, and the others read their length in
Python. Ours take floats and a vector of indices. Every other call goes to the real package.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev.torch._binding.apply import as_size, assume_some_rows, is_eager
from onnx_bev.torch._functions.scatter import among_zeros, first_to_reach, reduce_by_voxel

_REDUCTIONS = {"add": "sum", "sum": "sum", "mean": "mean", "max": "max"}


def _refuse_outside(index: Tensor, dim_size: int | None) -> None:
    end = 2**31 - 1 if dim_size is None else dim_size
    is_outside = (index < 0) | (index >= end)
    if is_outside.any():
        found = index[is_outside][0].item()
        raise InputError(f"torch_scatter: 'index' has {found}, expected from 0 to {end - 1}")


def _as_rows(tensor: Tensor, dim: int) -> Tensor:
    """A matrix with a row for each step along `dim`."""
    moved = tensor.movedim(dim, 0)
    return moved[:, None] if moved.dim() == 1 else moved.flatten(1)


def _from_rows(rows: Tensor, like: Tensor, dim: int) -> Tensor:
    if like.dim() != 2:
        rows = rows.reshape(rows.shape[0], *like.movedim(dim, 0).shape[1:])
    return rows.movedim(0, dim)


def _reduced(src: Tensor, index: Tensor, dim: int, dim_size: Any, reduce_type: str) -> Tensor:
    """A place that no index names holds zeros."""
    if is_eager():
        _refuse_outside(index, dim_size)
    rows, named, _, _ = reduce_by_voxel(_as_rows(src, dim), index[:, None], reduce_type)
    places = named[:, 0].long()
    if dim_size is None:
        dim_size = as_size(torch.cat([places.new_zeros(1), places + 1]).max())
    rows = among_zeros(rows, places, dim_size)
    assume_some_rows(rows)
    return _from_rows(rows, src, dim)


def _argmax(maxima: Tensor, src: Tensor, index: Tensor, dim: int) -> Tensor:
    """An export that does not use this drops its nodes."""
    first = first_to_reach(
        _as_rows(maxima.detach(), dim), _as_rows(src.detach(), dim), index.long()
    )
    return _from_rows(first, src, dim)


def module(import_real: Callable[[], Any]) -> ModuleType:
    """What `import torch_scatter` gives a project. `import_real` is called only when needed."""

    def scatter_by(
        name: str,
        src: Tensor,
        index: Tensor,
        dim: int = -1,
        out: Tensor | None = None,
        dim_size: int | None = None,
    ) -> Any:
        is_ours = name in _REDUCTIONS and src.is_floating_point() and index.dim() == 1
        if not is_ours or out is not None:
            return getattr(import_real(), f"scatter_{name}")(src, index, dim, out, dim_size)
        dim = dim + src.dim() if dim < 0 else dim
        result = _reduced(src, index, dim, dim_size, _REDUCTIONS[name])
        return (result, _argmax(result, src, index, dim)) if name == "max" else result

    def scatter(
        src: Tensor,
        index: Tensor,
        dim: int = -1,
        out: Tensor | None = None,
        dim_size: int | None = None,
        reduce: str = "sum",
    ) -> Tensor:
        result = scatter_by(reduce, src, index, dim, out, dim_size)
        return result[0] if isinstance(result, tuple) else result

    made = ModuleType("torch_scatter")
    functions = {f"scatter_{name}": functools.partial(scatter_by, name) for name in _REDUCTIONS}
    vars(made).update(functions, scatter=scatter)
    vars(made)["__getattr__"] = lambda name: getattr(import_real(), name)
    return made
