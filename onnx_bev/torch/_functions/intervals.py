"""BEVDet's intervals as plain ranks. `_passes/foreign/intervals.py` says what they mean."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from onnx_bev._errors import InputError, ModelError
from onnx_bev._passes.foreign.intervals import expand_arrays
from onnx_bev.torch._binding.apply import as_size, is_eager

REFUSED_RANK = 2**31 - 1
"""A graph cannot raise, so it gives BEVPoolV3 this rank, which is on no grid."""


def inside_intervals(
    starts: Tensor, lengths: Tensor, cells: Tensor, grid: Any
) -> tuple[Tensor, Tensor]:
    """The positions of the points inside intervals, and the cell of each on a grid of that many."""
    starts, lengths, cells = (item.to(cells.device).long() for item in (starts, lengths, cells))
    if not is_eager():
        return _in_a_graph(starts, lengths, cells, grid)
    first, second, third = (item.numpy(force=True) for item in (starts, lengths, cells))
    try:
        positions, targets = expand_arrays(first, second, third, grid=2**31)
    except ModelError as error:
        raise InputError(f"bev_pool_v2: {error}") from None
    return torch.from_numpy(positions).to(cells.device), torch.from_numpy(targets).to(cells.device)


def _in_a_graph(starts: Tensor, lengths: Tensor, cells: Tensor, grid: Any) -> tuple[Tensor, Tensor]:
    """The same, in nodes that the session folds if the ranks and the intervals are constant."""
    points = cells.shape[0]
    numbers = _where_true(lengths != 0)  # the others are padding
    starts, lengths = starts.index_select(0, numbers), lengths.index_select(0, numbers)
    is_outside = (starts < 0) | (lengths < 0) | (lengths > points - starts)
    is_wrong = is_outside | (lengths.cumsum(0) > points)  # more points than ranks means overlap
    starts, lengths = torch.where(is_wrong, 0, starts), torch.where(is_wrong, 1, lengths)

    targets = cells.index_select(0, starts)
    targets = torch.where(is_wrong | _is_shared(targets, numbers, grid), REFUSED_RANK, targets)
    interval, step = _spread(lengths)
    return starts.index_select(0, interval) + step, targets.index_select(0, interval)


def _where_true(flags: Tensor) -> Tensor:
    return flags.nonzero()[:, 0]


def _is_shared(targets: Tensor, numbers: Tensor, grid: Any) -> Tensor:
    """Each interval writes its number on its cell. If one reads another's back, they share it."""
    slots = torch.where((targets >= 0) & (targets < grid), targets, grid)
    return numbers.new_zeros(grid + 1).scatter(0, slots, numbers).index_select(0, slots) != numbers


def _spread(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For each point of intervals with positive `lengths`: its interval, and its place in that.

    The lengths 2 and 3 give the intervals 0, 0, 1, 1, 1 and the places 0, 1, 0, 1, 2.
    """
    bounds = torch.cat([lengths.new_zeros(1), lengths]).cumsum(0)
    total = as_size(bounds[-1])
    places = torch.arange(total, device=lengths.device)
    is_start = bounds.new_zeros(total + 1).scatter(0, bounds, torch.ones_like(bounds))
    interval = is_start.cumsum(0).index_select(0, places) - 1
    return interval, places - bounds.index_select(0, interval)
