"""Running a pillar encoder on little more than the points.

A pillar has 32 rows, of which about four are points and the rest padding. The encoder takes the
maximum over all rows, so it matters whether a pillar has padding, but not how much. So the pillars
with few points go through it with fewer rows, of which at least one is still padding.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Encode = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From pillars `[P, rows, C]`, their counts of points and their cells, to features `[P, C]`."""

_FEWER_ROWS = (4, 12)
_ANY_COUNT = 2**20


def ignores_the_amount_of_padding(encode: Encode, columns: int) -> bool:
    """Tried on a few pillars, since a fork's encoder may average its rows, or mix its pillars."""
    pillars = torch.zeros(5, _FEWER_ROWS[-1], columns)
    pillars[:, :2] = torch.rand(5, 2, columns, generator=torch.Generator().manual_seed(0))
    counts, cells = torch.full((5,), 2), torch.arange(20).reshape(5, 4) * torch.tensor([0, 0, 1, 1])
    try:
        with torch.no_grad():
            whole = encode(pillars.clone(), counts, cells)
            trimmed = encode(pillars[:3, : _FEWER_ROWS[0]].clone(), counts[:3], cells[:3])
        return whole.dim() == 2 and torch.allclose(whole[:3], trimmed, atol=1e-5)
    except Exception:  # it needs more than the pillars, or all of their rows
        return False


def encode_by_count(encode: Encode, pillars: Tensor, counts: Tensor, cells: Tensor) -> Tensor:
    """What `encode` gives, for an encoder that `ignores_the_amount_of_padding`."""
    chosen, features = [], []
    for least, rows in itertools.pairwise((0, *_FEWER_ROWS, _ANY_COUNT)):
        chosen.append(((counts >= least) & (counts < rows)).nonzero()[:, 0])
        # The first pillar joins every group, since OpenVINO has no empty tensors.
        group = torch.cat([torch.zeros(1, dtype=torch.int64), chosen[-1]])
        features.append(encode(pillars[:, :rows][group], counts[group], cells[group])[1:])
    order = torch.cat(chosen)
    places = torch.zeros_like(order).scatter(0, order, torch.arange(order.shape[0]))
    return torch.cat(features)[places]


def when_traced(layer: nn.Module, forward: Callable[..., Any]) -> None:
    """Give a layer another `forward` for traces alone, so that the proof's reference stays."""

    def choose(*args: Any, **kwargs: Any) -> Any:
        chosen = (
            forward if torch.jit.is_tracing() else functools.partial(type(layer).forward, layer)
        )
        return chosen(*args, **kwargs)

    layer.forward = choose
