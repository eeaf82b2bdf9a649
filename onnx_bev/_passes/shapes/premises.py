"""Tests on a node, under which another library's rule for its shapes holds; see `trust.py`.

Each looks at the shapes of the inputs, and at those inputs that are constant.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_bev._opdef.shapes import known
from onnx_bev._passes.files.weights import SMALL_BYTES, byte_size
from onnx_bev._passes.graph.matching import attribute, operand
from onnx_bev._passes.graph.values import shape_of
from onnx_bev._passes.standard.constants import stored_tensor

_END = 2**31 - 1
"""Exporters write this or more for the end of an axis."""


def small_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """A value's data, if it is stored and is cheap to read."""
    tensor = stored_tensor(value)
    if tensor is None or isinstance(tensor, ir.ExternalTensor) or byte_size(tensor) > SMALL_BYTES:
        return None
    return tensor


def numbers(node: ir.Node, slot: int, omitted: list[Any] | None = None) -> list[Any] | None:
    """The elements of an input, or None if it is fed."""
    value = operand(node, slot)
    if value is None:
        return omitted
    tensor = small_tensor(value)
    return None if tensor is None else tensor.numpy().ravel().tolist()


def _is_static(value: ir.Value | None) -> bool:
    return value is not None and value.shape is not None and known(*value.shape)


def _has_few_bits(number: float) -> bool:
    """Sums and products of such a number with a size are exact in float32."""
    return float(number * 64).is_integer()


def always(node: ir.Node) -> bool:
    return True


def on_sizes(node: ir.Node) -> bool:
    """Whether the inputs could be shapes, or parts of them."""
    return all(
        value is not None
        and value.dtype in (ir.DataType.INT32, ir.DataType.INT64)
        and _is_static(value)
        and len(value.shape or ()) <= 1
        for value in node.inputs
    )


def expands_known_sizes(node: ir.Node) -> bool:
    """Of two symbols the library picks the first, though that one may turn out to be 1."""
    return _is_static(operand(node, 0))


def slices_plainly(node: ir.Node) -> bool:
    """Forward between constants, on axes that are known or taken whole.

    The library takes `x[:100]` to have 100 rows, and a fed step to be 1.
    """
    data, starts, ends = operand(node, 0), numbers(node, 1), numbers(node, 2)
    if data is None or data.shape is None or starts is None or ends is None:
        return False
    axes = numbers(node, 3, omitted=list(range(len(starts))))
    steps = numbers(node, 4, omitted=[1] * len(starts))
    if axes is None or steps is None:
        return False
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        is_whole = start == 0 and end >= _END and step == 1
        is_forward = step > 0 and end > -_END
        if not is_whole and not (is_forward and known(data.shape[axis])):
            return False
    return True


def ends_plainly(node: ir.Node) -> bool:
    """Going backward, onnxruntime takes the largest integer for the start of the axis."""
    pairs = zip(numbers(node, 2) or (), numbers(node, 4) or (), strict=False)
    return not any(step < 0 and end >= _END for end, step in pairs)


def splits_known_sizes(node: ir.Node) -> bool:
    """The library takes fed sizes to be equal."""
    return _is_static(operand(node, 0)) and numbers(node, 1, omitted=[]) is not None


def squeezes_known_axes(node: ir.Node) -> bool:
    """Without axes, the library removes only the sizes that it knows to be 1."""
    if operand(node, 1) is None and "axes" not in node.attributes:
        return _is_static(operand(node, 0))
    return bool(numbers(node, 1) or attribute(node, "axes"))


def lists_some_axes(node: ir.Node) -> bool:
    """With an empty list of axes, onnx removes none and onnxruntime every size of 1."""
    axes = operand(node, 1)
    if axes is None:
        return "axes" not in node.attributes or bool(attribute(node, "axes"))
    return numbers(node, 1) != []


def counts_from_zero(node: ir.Node) -> bool:
    """The library takes every symbol to be at least 1, and so `range(1, n)` to have n - 1 steps."""
    return on_sizes(node) and numbers(node, 0) == [0] and numbers(node, 2) == [1]


def counts_exactly(node: ir.Node) -> bool:
    """With a step such as 0.1, the length of a Range depends on how a runtime rounds."""
    return all(_has_few_bits(number) for slot in range(3) for number in numbers(node, slot) or ())


def resizes_to_sizes(node: ir.Node) -> bool:
    is_stretched = attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
    return is_stretched and operand(node, 3) is not None


def scales_by_axis(node: ir.Node) -> dict[int, float] | None:
    """A Resize's or an Upsample's scales, or None if they are fed or it has none."""
    scales = attribute(node, "scales") or numbers(node, 1 if len(node.inputs) == 2 else 2)
    if not scales:
        return None
    return dict(zip(attribute(node, "axes", range(len(scales))), scales, strict=True))


def resizes_exactly(node: ir.Node) -> bool:
    """onnx multiplies by a scale in float64, and onnxruntime in float32: 25 * 0.44 is 10 or 11."""
    if operand(node, 3) is not None:
        return resizes_to_sizes(node)
    if attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return False
    data = operand(node, 0)
    shape = None if data is None else data.shape
    return all(
        _has_few_bits(scale) or (shape is not None and _rounds_alike(shape[axis], scale))
        for axis, scale in (scales_by_axis(node) or {}).items()
    )


def _rounds_alike(size: int | ir.SymbolicDim, scale: float) -> bool:
    if not isinstance(size, int):
        return False
    return math.floor(size * scale) == math.floor(np.float32(size) * np.float32(scale))


def pools_plainly(node: ir.Node) -> bool:
    """Runtimes differ on automatic padding, and on a last window that starts in the padding."""
    kernel = attribute(node, "kernel_shape")
    rounds_up = attribute(node, "ceil_mode", 0)
    if attribute(node, "auto_pad", "NOTSET") != "NOTSET":
        return not rounds_up and set(attribute(node, "dilations", ())) <= {1}
    strides = attribute(node, "strides", [1] * len(kernel))
    end_pads = attribute(node, "pads", [0] * 2 * len(kernel))[len(kernel) :]
    axes = zip(kernel, strides, end_pads, strict=True)
    return not rounds_up or all(stride + pad <= size for size, stride, pad in axes)


def takes_no_scalar(node: ir.Node) -> bool:
    """NonZero of a scalar has no row in onnx, and one in onnxruntime."""
    data = operand(node, 0)
    return data is not None and (data.shape is None or len(data.shape) > 0)


def broadcasts_no_letter(node: ir.Node) -> bool:
    """onnx gives an Einsum's letter the first size that it has, though that may be 1."""
    terms = attribute(node, "equation").replace(" ", "").split("->")[0].split(",")
    sizes: dict[str, int | str] = {}
    for term, value in zip(terms, node.inputs, strict=True):
        shape = None if value is None else shape_of(value)
        if shape is None or "." in term:
            return False
        for letter, size in zip(term, shape, strict=True):
            if size is None or sizes.setdefault(letter, size) != size:
                return False
    return True


def has_explicit_pads(node: ir.Node) -> bool:
    """Runtimes differ on how a ConvTranspose chooses its own."""
    is_automatic = attribute(node, "auto_pad", "NOTSET").startswith("SAME")
    return not is_automatic and "output_shape" not in node.attributes
