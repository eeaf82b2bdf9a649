"""`tensor[index] = value`, in forms that the tracing exporter gets right."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._export import indexing
from onnx_bev.torch._export.indexing import Steps, is_array, takes_all
from onnx_bev.torch._export.mixed_types import as_type


def set_item(tensor: Tensor, index: Any, value: Any) -> None:
    steps, value = indexing.steps_of(tensor, index), as_type(value, tensor.dtype)
    mask = indexing.only_mask(steps)
    if mask is not None and value.dim() == 0:
        _fill(tensor, mask, value)
    elif all(map(takes_all, steps)):
        copy(tensor, value)
    elif _is_one_column(tensor, steps) and value.dim() == tensor.dim() - 1:
        _set_column(tensor, steps[-1], value)
    else:
        _set_elements(tensor, indexing.with_positions_for_masks(steps), value)


def copy(tensor: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    """`copy_` and `fill_`. The exporter lacks the form that PyTorch gives them for a new tensor."""
    return tensor.copy_(_broadcast(as_type(src, tensor.dtype), tensor))


def index_put_(tensor: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    """When it accumulates, the exporter keeps only one term for a repeated index."""
    if not accumulate:
        set_item(tensor, tuple(indices), values)
        return tensor
    places = indexing.get_item(element_numbers(tensor), tuple(indices))
    sums = tensor.flatten().scatter_add(0, places.flatten(), _broadcast(values, places).flatten())
    return tensor.copy_(sums.reshape(tensor.shape))


def index_put(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return index_put_(input.clone(), *args, **kwargs)


def with_fitting_source(scatter: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """PyTorch scatters a number, or a `src` larger than `index`. ONNX needs equal shapes."""

    def rewritten(input: Tensor, dim: int, index: Tensor, src: Any = None, **kwargs: Any) -> Tensor:
        src = as_type(kwargs.pop("value", src), input.dtype)
        if src.dim() == 0:
            src = src.expand_as(index)
        elif src.shape != index.shape:
            src = src[tuple(slice(size) for size in index.shape)]
        return scatter(input, dim, index, src, **kwargs)

    return rewritten


def _fill(tensor: Tensor, mask: Tensor, value: Tensor) -> None:
    """The exporter lines up the mask of `x[mask] = 0` with the last axes, not the first."""
    while mask.dim() < tensor.dim():
        mask = mask.unsqueeze(-1)
    tensor.masked_fill_(mask, value)


def _broadcast(value: Tensor, part: Tensor) -> Tensor:
    """As in an assignment, which also drops leading axes of size 1."""
    while value.dim() > part.dim():
        value = value[0]
    return value.expand_as(part)


def _is_one_column(tensor: Tensor, steps: Steps) -> bool:
    """As in `boxes[..., 6]` or `boxes[:, 6]`."""
    *before, column = steps
    is_number = type(column) is int and column >= 0
    return is_number and 1 < len(steps) == tensor.dim() and all(map(takes_all, before))


def _set_column(tensor: Tensor, column: int, value: Tensor) -> None:
    """The exporter would build a list of every element's coordinates, in each run."""
    new = value.expand(tensor.shape[:-1]).unsqueeze(-1)
    tensor.copy_(torch.cat([tensor[..., :column], new, tensor[..., column + 1 :]], -1))


def _set_elements(tensor: Tensor, steps: Steps, value: Tensor) -> None:
    """The exporter's own ScatterND is the cheaper form for a small part, so use it where it can."""
    index = tuple(steps)
    adds_an_axis = any(step is None or indexing.is_truth_value(step) for step in steps)
    if not adds_an_axis and not any(map(is_array, steps)):
        tensor[index] = _broadcast(value, tensor[index])
    elif (
        not adds_an_axis and _are_like_vectors(steps) and _needs_no_broadcast(value, tensor[index])
    ):
        # On another input a vector may have one element, which PyTorch gives to every position.
        positions = next(filter(is_array, steps))
        tensor[index] = value.expand_as(positions) if value.dim() == 1 else value
    else:
        scatter_into(tensor, indexing.get_item(element_numbers(tensor), index), value)


def _are_like_vectors(steps: Steps) -> bool:
    """Whether the arrays stand side by side, and have one length, as in `x[:, rows, columns]`."""
    slots = [slot for slot, step in enumerate(steps) if is_array(step)]
    shapes = {tuple(map(int, steps[slot].shape)) for slot in slots}
    return indexing.are_adjacent(slots) and [len(shape) for shape in shapes] == [1]


def _needs_no_broadcast(value: Tensor, part: Tensor) -> bool:
    """A size of 1 may be a broadcast on other inputs, though it fits on this one."""
    return value.dim() == 0 or (value.shape == part.shape and 1 not in value.shape)


def element_numbers(tensor: Tensor) -> Tensor:
    """Each element's place in the flattened tensor."""
    return torch.arange(tensor.numel()).reshape(tensor.shape)


def scatter_into(tensor: Tensor, places: Tensor, value: Tensor) -> None:
    """Write to the elements at `places`, which are a part or a view of `element_numbers`."""
    updated = tensor.flatten().scatter(0, places.flatten(), _broadcast(value, places).flatten())
    tensor.copy_(updated.reshape(tensor.shape))
