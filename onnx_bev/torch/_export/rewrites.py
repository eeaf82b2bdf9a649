"""Calls that an exporter lacks or gets wrong, rewritten while a model is exported.

Upstream's detectors make all of them, so their users could not avoid them
without editing those projects.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from onnx_bev.torch._export import assignments, captured_division, lacking_types, sizes
from onnx_bev.torch._export.indexing import get_item
from onnx_bev.torch._export.mixed_types import as_type
from onnx_bev.torch._export.modes import Call, Mode, Rewrites, spellings, tensors_in


def _pooling(pool: Callable[..., Tensor], axes: int) -> Callable[..., Tensor]:
    """ONNX needs a batch axis, and a window that is fixed, unlike one such as `[1, x.size(3)]`."""

    def rewritten(input: Tensor, kernel_size: Any, *args: Any, **kwargs: Any) -> Tensor:
        is_listed = isinstance(kernel_size, Sequence)
        window = [int(size) for size in kernel_size] if is_listed else int(kernel_size)
        if input.dim() == 1 + axes:
            return pool(input[None], window, *args, **kwargs)[0]
        return pool(input, window, *args, **kwargs)

    return rewritten


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda tensor, *args, **kwargs: tensor.copy_(function(tensor, *args, **kwargs))


def _unique(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """onnxruntime has Unique for int64, and not for the narrower integers."""
    if input.is_floating_point() or input.dtype == torch.int64:
        return torch.unique(input, *args, **kwargs)
    results = torch.unique(input.long(), *args, **kwargs)
    if isinstance(results, Tensor):
        return results.to(input.dtype)
    return (results[0].to(input.dtype), *results[1:])


def _index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    """With a repeated index, one exporter's form keeps one term and the other's races."""
    along_dim = [-1 if axis == dim % input.dim() else 1 for axis in range(input.dim())]
    places = index.long().reshape(along_dim).expand_as(source)
    return input.scatter_add(dim, places, source if alpha == 1 else source * alpha)


def _deep_copy(tensor: Tensor, memo: Any) -> Tensor:
    """One exporter fails on a deep copy, and the other keeps the example's values for it."""
    return tensor.detach().clone()


def _bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    places = input.long()
    length: Any = torch.cat([places + 1, torch.tensor([minlength])]).max()  # traced, as a size
    terms = torch.ones_like(places) if weights is None else weights
    return terms.new_zeros(length).scatter_add(0, places, terms)


def _roll(input: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    """The exporter needs the axes to be named."""
    if dims == ():
        return input.flatten().roll(shifts, 0).reshape(input.shape)
    return input.roll(shifts, dims)


def _attention(query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
    """If `key is value`, PyTorch takes a short cut whose export keeps the example's length."""
    return functional.multi_head_attention_forward(query, key, value.clone(), *args, **kwargs)


def _full(size: Any, fill_value: Any, **kwargs: Any) -> Tensor:
    """The exporter makes floats of integers unless it is told the type, and fails on bools."""
    dtype = kwargs.pop("dtype", None) or torch.as_tensor(fill_value).dtype
    if isinstance(fill_value, Tensor) or dtype == torch.bool:
        return as_type(fill_value, dtype).expand(sizes.as_int64(size)).clone()
    return torch.full(
        sizes.as_int64(size), as_type(fill_value, dtype).item(), dtype=dtype, **kwargs
    )


def _full_like(input: Tensor, fill_value: Any, **kwargs: Any) -> Tensor:
    return _new_full(input, input.shape, fill_value, dtype=kwargs.get("dtype"))


def _new_full(input: Tensor, size: Any, fill_value: Any, **kwargs: Any) -> Tensor:
    return _full(size, fill_value, dtype=kwargs.get("dtype") or input.dtype)


def _inverse(input: Tensor) -> Tensor:
    """Gauss-Jordan elimination on `[input | identity]`, with the largest pivot in each column."""
    size = int(input.shape[-1])
    identity = torch.eye(size, dtype=torch.float64)
    rows = torch.cat([input.double(), identity.expand_as(input)], -1)
    is_unused, pivots = torch.ones_like(rows[..., :1]), []
    for column in range(size):
        entries = rows[..., column : column + 1]
        best = (entries.abs() * is_unused).float().argmax(-2, keepdim=True)
        is_pivot = (torch.arange(size)[:, None] == best).double()
        pivot_row = (rows * is_pivot).sum(-2, keepdim=True)
        pivot_row = pivot_row / pivot_row[..., column : column + 1]
        # This clears the column in the other rows, and turns the pivot's row into `pivot_row`.
        rows = rows - (entries - is_pivot) * pivot_row
        is_unused = is_unused - is_pivot
        pivots.append(is_pivot)
    # No rows were swapped. So row i of the inverse stands where column i had its pivot.
    return (torch.cat(pivots, -1).transpose(-1, -2) @ rows[..., size:]).to(input.dtype)


def _atan2(input: Tensor, other: Tensor) -> Tensor:
    """The exporter's form gives NaN for the zeros that pad a voxel, and -pi for (0, -1)."""

    def is_negative(x: Tensor) -> Tensor:
        return (x < 0) | (1 / x < 0)  # also true of -0.0

    angle = (input / other).masked_fill(input == 0, 0).atan()
    turned = torch.where(is_negative(input), angle - torch.pi, angle + torch.pi)
    return torch.where(is_negative(other), turned, angle)


def _linspace(start: Any, end: Any, steps: Any, **kwargs: Any) -> Tensor:
    """The exporter ignores the type, and divides by `steps - 1`, which makes a single step NaN."""
    dtype = kwargs.get("dtype") or torch.get_default_dtype()
    if not list(tensors_in((start, end, steps))):
        return torch.tensor(torch.linspace(start, end, steps, dtype=dtype).tolist(), dtype=dtype)
    start, end, steps = (as_type(item, torch.float64) for item in (start, end, steps))
    counted = torch.arange(steps.long()).double()
    return (start + (end - start) * counted / (steps - 1).clamp(min=1)).to(dtype)


def _stacked(data: Any, dtype: torch.dtype) -> Tensor:
    """Nested lists of numbers, each of which may be a tensor of one element."""
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(item, dtype) for item in data])
    if isinstance(data, Tensor):
        return data.detach().to(dtype).reshape(())
    return torch.tensor(data, dtype=dtype)


def _from_data(make: Callable[..., Tensor], slot: int) -> Callable[..., Tensor]:
    """`torch.tensor(x)`, of a tensor or a list of sizes, is recorded as a constant. A copy is not.

    `slot` is where `make` takes its data.
    """

    def rewritten(*args: Any, **kwargs: Any) -> Tensor:
        made, data = make(*args, **kwargs), args[slot : slot + 1]
        if not list(tensors_in(data)):
            return made
        if isinstance(data[0], Tensor):
            return made if make is torch.as_tensor else data[0].detach().to(made.dtype).clone()
        return _stacked(data[0], made.dtype)

    return rewritten


_FOR_BOTH: Rewrites = {
    **dict.fromkeys(spellings("index_add"), _index_add),
    Tensor.index_add_: _in_place(_index_add),
    **dict.fromkeys(spellings("unique"), _unique),
    **dict.fromkeys([*spellings("inverse"), torch.linalg.inv], _inverse),
    **dict.fromkeys(spellings("__deepcopy__"), _deep_copy),
}
FOR_THE_DEFAULT_EXPORTER: Rewrites = {**_FOR_BOTH, **captured_division.REWRITES}
FOR_THE_TRACING_EXPORTER: Rewrites = {
    **_FOR_BOTH,
    **lacking_types.REWRITES,
    **sizes.REWRITES,
    Tensor.__getitem__: get_item,
    Tensor.__setitem__: assignments.set_item,
    Tensor.copy_: assignments.copy,
    Tensor.fill_: lambda tensor, value: assignments.copy(tensor, value),
    **dict.fromkeys(spellings("index_put"), assignments.index_put),
    Tensor.index_put_: assignments.index_put_,
    **{item: assignments.with_fitting_source(item) for item in spellings("scatter scatter_")},
    Tensor.mT.__get__: lambda tensor: tensor.transpose(-2, -1),  # type: ignore[attr-defined]
    # The trace would lose sight of it, and keep the example's values.
    Tensor.data.__get__: Tensor.detach,  # type: ignore[attr-defined]
    **dict.fromkeys(spellings("atan2"), _atan2),
    **dict.fromkeys(spellings("bincount"), _bincount),
    **dict.fromkeys(spellings("roll"), _roll),
    functional.multi_head_attention_forward: _attention,
    torch.full: _full,
    torch.full_like: _full_like,
    Tensor.new_full: _new_full,
    torch.linspace: _linspace,
    torch.tensor: _from_data(torch.tensor, 0),
    torch.as_tensor: _from_data(torch.as_tensor, 0),
    Tensor.new_tensor: _from_data(Tensor.new_tensor, 1),
    **{
        pool: _pooling(pool, axes)
        for axes in (1, 2, 3)
        for pool in (getattr(functional, f"{kind}_pool{axes}d") for kind in ("max", "avg"))
    },
}


class Rewriting(Mode):
    """Inside it, those calls take forms that mean the same and export rightly."""

    def __init__(self, rewrites: Rewrites) -> None:
        super().__init__()
        self._rewrites = rewrites

    def handle(self, call: Call) -> Any:
        return call._replace(function=self._rewrites.get(call.function, call.function)).run()


class SqueezingForCertain(Mode):
    """The exporter makes `squeeze(axis)` an If, whose result has no known rank.

    Here Python asks whether the axis has size 1, which is guarded unless the file fixes that size.
    """

    def handle(self, call: Call) -> Any:
        axes = [*call.args[1:], *call.kwargs.values()]
        if call.name != "squeeze" or len(axes) != 1 or type(axes[0]) is not int:
            return call.run()
        tensor, shape = call.args[0], list(call.args[0].shape)
        return tensor.reshape(shape) if shape and shape.pop(axes[0]) == 1 else tensor
