"""`tensor[index]`, in forms that the tracing exporter gets right."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnx_bev.torch._export.sizes import as_int64

Steps = list[Any]
"""The entries of an index: those of `x[0, :, mask]` are 0, `slice(None)` and the mask."""


def get_item(tensor: Tensor, index: Any) -> Tensor:
    steps = steps_of(tensor, index)
    if (mask := only_mask(steps)) is not None:
        return tensor[mask]
    steps = with_positions_for_masks(steps)
    if sum(map(is_array, steps)) > 1 and not any(map(is_truth_value, steps)):
        return _by_several_arrays(tensor, steps)
    return tensor[tuple(steps)]


def steps_of(tensor: Tensor, index: Any) -> Steps:
    """The entries of an index, with slices for `...`, and bool or int64 tensors for its arrays."""
    steps = [_plain(step) for step in (index if _has_several_steps(index) else [index])]
    whole_axes = [slice(None)] * (tensor.dim() - sum(map(_axes_taken, steps)))
    return [item for step in steps for item in (whole_axes if step is ... else [step])]


def _axes_taken(step: Any) -> int:
    if step is None or step is ... or is_truth_value(step):
        return 0
    return step.dim() if _is_mask(step) else 1


def _has_several_steps(index: Any) -> bool:
    """PyTorch reads the list of `x[[rows, slice(2)]]` as a tuple, unless it has 32 entries."""
    if isinstance(index, list) and len(index) < 32:
        is_step = Tensor | np.ndarray | list | tuple | slice | type(...) | None
        return any(isinstance(item, is_step) for item in index)
    return isinstance(index, tuple)


def _plain(step: Any) -> Any:
    if isinstance(step, slice):
        return slice(*as_int64((step.start, step.stop, step.step)))
    if isinstance(step, list | tuple) and step and all(isinstance(x, Tensor) for x in step):
        step = torch.stack(list(step))
    elif isinstance(step, list | tuple | range | np.ndarray):
        step = torch.tensor(step) if len(step) else torch.tensor(step, dtype=torch.int64)
    if not isinstance(step, Tensor) or step.dtype in (torch.bool, torch.int64):
        return step
    return step.bool() if step.dtype == torch.uint8 else step.long()


def is_array(step: Any) -> bool:
    return isinstance(step, Tensor) and step.dim() > 0


def is_truth_value(step: Any) -> bool:
    """As in `x[True]`, which adds an axis."""
    is_bool_tensor = isinstance(step, Tensor) and step.dtype == torch.bool
    return isinstance(step, bool) or (is_bool_tensor and step.dim() == 0)


def _is_mask(step: Any) -> bool:
    return is_array(step) and step.dtype == torch.bool


def takes_all(step: Any) -> bool:
    return isinstance(step, slice) and step.start is step.stop is step.step is None


def only_mask(steps: Steps) -> Tensor | None:
    """The mask of `x[mask]`, or of `x[mask, :]` and `x[mask, ...]`, which mean the same."""
    return steps[0] if steps and _is_mask(steps[0]) and all(map(takes_all, steps[1:])) else None


def with_positions_for_masks(steps: Steps) -> Steps:
    """`x[:, mask]` as `x[:, rows, columns]`. Beside other steps, the exporter misreads a mask."""
    result = []
    for step in steps:
        if _is_mask(step):
            positions = step.nonzero()
            result += [positions[:, axis] for axis in range(step.dim())]
        else:
            result.append(step)
    return result


def _by_several_arrays(tensor: Tensor, steps: Steps) -> Tensor:
    """`x[rows, columns]` as the element `rows * width + columns` of the two axes joined.

    The exporter does the same, but reads another element for -1, and fails on an empty axis.
    """
    part = tensor[tuple(slice(None) if is_array(step) else step for step in steps)]
    kept_steps = [
        step for step in steps if step is None or isinstance(step, slice) or is_array(step)
    ]
    arrays = {axis: step for axis, step in enumerate(kept_steps) if is_array(step)}
    others = [axis for axis in range(part.dim()) if axis not in arrays]
    sizes: Any = part.shape

    places: Any = None
    count: Any = None
    for axis, positions in arrays.items():
        positions = torch.where(positions < 0, positions + sizes[axis], positions)
        places = positions if places is None else places * sizes[axis] + positions
        count = sizes[axis] if count is None else count * sizes[axis]

    # The arrays' shape takes the place of their axes if those are adjacent, and else comes first.
    slot = min(arrays) if are_adjacent(list(arrays)) else 0
    before, after = others[:slot], others[slot:]
    if not are_adjacent(list(arrays)):
        part = part.permute(*arrays, *others)
    joined = part.reshape(
        *(sizes[axis] for axis in before), count, *(sizes[axis] for axis in after)
    )
    return joined[(*[slice(None)] * slot, places)]


def are_adjacent(slots: list[int]) -> bool:
    return not slots or slots[-1] - slots[0] == len(slots) - 1
