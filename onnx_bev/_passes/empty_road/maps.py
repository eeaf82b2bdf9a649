"""What a stack's layers compute, as maps that are held in rows of channels; see `layouts`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev._passes.empty_road.layouts import Geometry, Join, Pair, Unfold, Window

NO_FLOOR = -np.inf


@dataclass(frozen=True, eq=False)
class Map:
    """As it is, it has its source's rows in other cells. The canvas has no source."""

    sources: tuple[Map, ...]
    channels: int
    geometry: Geometry


@dataclass(frozen=True, eq=False)
class Convolved(Map):
    """`max(Conv(source) + bias, floor)`."""

    geometry: Window
    weights: Array
    """`[taps, Cin, Cout]`."""
    bias: Array
    floor: float


@dataclass(frozen=True, eq=False)
class Cellwise(Map):
    """A standard operator on the sources' rows `[count, C]`, and then on any constants."""

    op_type: str
    constants: Sequence[Array] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)


def cellwise(op_type: str, sources: Sequence[Map], *constants: Any, **attributes: Any) -> Map:
    widths = [source.channels for source in sources]
    channels = sum(widths) if op_type == "Concat" else max(widths)
    arrays = [np.asarray(constant, np.float32) for constant in constants]
    return Cellwise(tuple(sources), channels, Join(), op_type, arrays, attributes)


def convolved(source: Map, window: Window, weights: Array, bias: Array, floor: float) -> Map:
    """The convolution of a Concat becomes the sum of a convolution of each of its parts.

    The Concat then need not be made, and a part from a fine scale has fewer rows than the whole.
    """
    if not (isinstance(source, Cellwise) and source.op_type == "Concat"):
        return Convolved((source,), len(bias), window, weights, bias, floor)
    ends = np.cumsum([part.channels for part in source.sources])
    biases = [bias, *[np.zeros_like(bias)] * (len(ends) - 1)]
    parts = zip(source.sources, np.split(weights, ends[:-1], 1), biases, strict=True)
    terms = [convolved(part, window, own, shift, NO_FLOOR) for part, own, shift in parts]
    total = cellwise("Sum", terms)
    return total if floor == NO_FLOOR else cellwise("Relu", [total])


def side_by_side(source: Map, weights: Array, bias: Array, floor: float) -> Convolved:
    """Each cell's results for all taps, in one long row."""
    taps, inputs, outputs = weights.shape
    wide = weights.transpose(1, 0, 2).reshape(1, inputs, -1)
    return Convolved((source,), taps * outputs, Window(), wide, np.tile(bias, taps), floor)


def upsampled(source: Map, block: Pair, weights: Array, bias: Array, floor: float) -> Map:
    """A ConvTranspose whose strides are its size, `block`."""
    return Map((side_by_side(source, weights, bias, floor),), len(bias), Unfold(block))


_WithSources = TypeVar("_WithSources", bound=Any)


def in_order(results: Sequence[_WithSources]) -> list[_WithSources]:
    """All that `results` need, from the canvas on. A branch at a time, so few are held at once."""
    done: dict[_WithSources, None] = {}
    pending = list(reversed(results))
    while pending:
        missing = [source for source in pending[-1].sources if source not in done]
        if missing:
            pending += reversed(missing)
        else:
            done[pending.pop()] = None
    return list(done)
