"""The sizes that a node hands on from its first input, whatever it does to the other axes.

Where a slice's bounds are fed, say, onnx gives up on every axis, and the channels would be lost.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import onnx_ir as ir

from onnx_bev._passes.graph.matching import attribute, operand
from onnx_bev._passes.shapes.premises import numbers, scales_by_axis


def _sliced(node: ir.Node, rank: int) -> Iterable[int] | None:
    starts = operand(node, 1)
    if operand(node, 3) is not None:
        return numbers(node, 3)
    if starts is None or starts.shape is None:
        return attribute(node, "axes")
    return range(starts.shape.numpy()[0])


def _resized(node: ir.Node, rank: int) -> Iterable[int] | None:
    scales = scales_by_axis(node)
    if scales is None or attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return attribute(node, "axes")
    return [axis for axis, scale in scales.items() if scale != 1]


def _spatial(node: ir.Node, rank: int) -> Iterable[int]:
    return range(2, rank)


_CHANGED_AXES: dict[str, Callable[[ir.Node, int], Iterable[int] | None]] = {
    "AveragePool": _spatial,
    "ConvTranspose": lambda node, rank: range(1, rank),
    "LpPool": _spatial,
    "MaxPool": _spatial,
    "Resize": _resized,
    "Slice": _sliced,
    "Split": lambda node, rank: [attribute(node, "axis", 0)],
    "Upsample": _resized,
}
"""Each gives the axes that may change, or None for all."""


def _fixed_rank(node: ir.Node) -> int | None:
    """The rank of an output that does not follow the first input's."""
    if node.domain:
        return None
    if node.op_type == "Einsum":
        _, arrow, letters = str(attribute(node, "equation")).replace(" ", "").partition("->")
        return len(letters) if arrow and "." not in letters else None
    return {"NonZero": 2, "Range": 1}.get(node.op_type)


def kept_sizes(node: ir.Node) -> list[int | ir.SymbolicDim | None] | None:
    """The shape of every output, with None for a size that may change. None if there is no rule."""
    if (rank := _fixed_rank(node)) is not None:
        return [None] * rank
    data = operand(node, 0)
    if node.domain or node.op_type not in _CHANGED_AXES or data is None or data.shape is None:
        return None
    dims: list[int | ir.SymbolicDim | None] = list(data.shape)
    try:
        changed = _CHANGED_AXES[node.op_type](node, len(dims))
        for axis in range(len(dims)) if changed is None else changed:
            dims[axis] = None
    except (IndexError, TypeError, ValueError):  # a broken node, or an unknown number of axes
        return [None] * len(dims)
    return dims
