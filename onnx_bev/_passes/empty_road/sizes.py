"""Comparing a canvas's real sizes with those that the model led us to expect.

Where inference cannot tell a size it is taken from `value_info`, which may be stale. onnxruntime
believes that too, and folds Shape nodes by it. So no Shape node can tell the real size, and the
dense layers could not take over. A run with another size is refused.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import Shape, may_match, show
from onnx_bev._passes.empty_road.layouts import Declined
from onnx_bev._tracing import Term, Trace

_SEPARATOR = -2
"""No size is this, and no entry of a Reshape's shape."""


def require_shape(real: Sequence[int], declared: Shape | None) -> None:
    if declared is not None and not may_match(real, declared):
        raise InputError(
            f"the canvas has shape {show(real)}, but the model declares {show(declared)}; "
            "if that is out of date, remove the model's value_info"
        )


def joined(g: Trace, shapes: Sequence[ir.Value]) -> Term:
    """The shape inputs of several nodes, as one operand of the bridge node."""
    return g.vector(*(part for shape in shapes for part in (g.term(shape), _SEPARATOR)), _SEPARATOR)


@dataclass(frozen=True)
class ExpectedShapes:
    """The shapes on the way from the blank to the canvas, for which the strides were found."""

    stored: tuple[int, ...]
    """Of the constant that the blank is, or is expanded from. A ConstantOfShape has none."""
    blank: tuple[int, ...]
    reshapes: Sequence[tuple[tuple[int, ...], tuple[int, ...]]]
    """Before and after each Reshape."""

    def require(self, operand: Array) -> None:
        """`operand` has `joined` the inputs that size the blank, and then those of the Reshapes."""
        ends = np.flatnonzero(operand == _SEPARATOR)[:-1].tolist()
        shapes = [
            operand[start + 1 : end].tolist() for start, end in zip([-1, *ends], ends, strict=False)
        ]
        of_blank = len(shapes) - len(self.reshapes)
        try:
            blank = np.broadcast_shapes(self.stored, *shapes[:of_blank])
        except ValueError:
            raise Declined("the blank's sizes are invalid") from None
        require_shape(blank, self.blank)
        for shape, (before, after) in zip(shapes[of_blank:], self.reshapes, strict=True):
            require_shape(_reshaped(before, shape), after)


def _reshaped(before: Sequence[int], shape: list[int]) -> list[int]:
    """A Reshape's shape, with 0 as the input's size and -1 as what is left."""
    sizes = [size or (before[axis] if axis < len(before) else 0) for axis, size in enumerate(shape)]
    others = math.prod(size for size in sizes if size != -1)
    return [math.prod(before) // max(others, 1) if size == -1 else size for size in sizes]
