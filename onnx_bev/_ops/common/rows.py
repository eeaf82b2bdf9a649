"""Results that a lowering makes a chunk of rows at a time, as it needs much memory for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._tracing import Stacked, Term, Trace

_ELEMENTS = 2**20
"""About how large a chunk's tensors may be, unless one row needs more."""


class Rows(NamedTuple):
    """A result with a row for each row of the inputs."""

    dtype: Any
    shape: Sequence[Any]
    """The sizes after the first."""

    @property
    def stacked(self) -> Stacked:
        return Stacked(self.dtype, 1 + len(self.shape))

    def joined(self, chunks: Term) -> Term:
        """A Loop's stack of chunks, end to end."""
        return chunks.reshape(chunks.size(0) * chunks.size(1), *self.shape)


def in_chunks(
    g: Trace,
    count: Term,
    elements_per_row: Term,
    compute: Callable[[Term], Sequence[Term]],
    results: Sequence[Rows],
) -> list[Term]:
    """Join the results of `compute(rows)` over chunks of the row numbers up to `count`.

    Chunks have one size, and there is at least one. So the last is filled up with the number
    `count` itself, for which the caller needs a spare row: see `with_spare_row`.
    """
    fitting = g.vector(_ELEMENTS) // g.Max(elements_per_row, [1])
    chunk = g.Max(g.Min(fitting, count), [1])
    steps = g.Max((count + chunk - 1) // chunk, [1])

    def body(step: Term) -> Sequence[Term]:
        return compute(g.Min(step * chunk + g.arange(chunk), count))

    stacks = g.loop(steps, body, stacked=[result.stacked for result in results])
    return [
        result.joined(stack).cut(0, count) for stack, result in zip(stacks, results, strict=True)
    ]


def with_spare_row(g: Trace, rows: Term, value: Any, *shape: Any) -> Term:
    """`rows`, and then one of this `shape` that is full of `value`."""
    return g.Concat(rows, g.full([1, *shape], value), axis=0)


def empty_row(g: Trace, columns: int) -> Term:
    """int32 `[-1, 0, 0, ...]`, for a centre with no neighbour."""
    return -g.Range(0, columns, 1).equals(0).to(np.int32)
