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


def rows_that_fit(g: Trace, elements_per_row: Term) -> Term:
    """How many a chunk has room for. It is 0 if one row needs more than a chunk may take."""
    return g.vector(_ELEMENTS) // g.Max(elements_per_row, [1])


def joined_steps(
    g: Trace, steps: Term, body: Callable[[Term], Sequence[Term]], results: Sequence[Rows]
) -> list[Term]:
    """A Loop whose steps each make a chunk of rows. Returns each result's chunks, end to end."""
    kinds = [Stacked(result.dtype, 1 + len(result.shape)) for result in results]
    return [
        stack.reshape(stack.size(0) * stack.size(1), *result.shape)
        for stack, result in zip(g.loop(steps, body, stacked=kinds), results, strict=True)
    ]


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
    chunk = g.Max(g.Min(rows_that_fit(g, elements_per_row), count), [1])
    steps = g.Max((count + chunk - 1) // chunk, [1])

    def body(step: Term) -> Sequence[Term]:
        return compute(g.Min(step * chunk + g.arange(chunk), count))

    return [rows.cut(0, count) for rows in joined_steps(g, steps, body, results)]


def with_spare_row(g: Trace, rows: Term, value: Any, *shape: Any) -> Term:
    """`rows`, and then one of this `shape` that is full of `value`."""
    return g.Concat(rows, g.full([1, *shape], value), axis=0)


def empty_row(g: Trace, columns: int) -> Term:
    """int32 `[-1, 0, 0, ...]`, for a centre with no neighbour."""
    return -g.Range(0, columns, 1).equals(0).to(np.int32)


def filled_up(g: Trace, indices: Term, is_hit: Term, columns: int) -> Term:
    """A row repeats its first hit after its last, and a row with no hit is an `empty_row`."""
    filler = g.Where(is_hit.cut(0, 1, axis=1), indices.cut(0, 1, axis=1), empty_row(g, columns))
    return g.Where(is_hit, indices, filler)


def first_true(g: Trace, flags: Term, count: Term | list[int]) -> tuple[Term, Term]:
    """`count` columns of each row of `flags`, the true ones first, and which of them are true."""
    columns = flags.size(1)
    miss = columns.to(np.int32)
    keys = g.Where(flags, g.arange(columns).to(np.int32), miss)
    sorted_keys, places = g.TopK(keys, count, largest=0, outputs=2)
    return places, sorted_keys < miss
