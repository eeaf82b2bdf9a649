"""Reading standard nodes as maps. A node that is not understood in full stays with onnxruntime."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_bev._opdef import Array
from onnx_bev._passes.empty_road import layouts, maps
from onnx_bev._passes.empty_road.maps import Map, cellwise
from onnx_bev._passes.graph.matching import Affine, Unmatched, only_reader, operand, require
from onnx_bev._passes.graph.values import shape_of
from onnx_bev._passes.standard.constants import Constants

_LARGEST_ATTRIBUTE = 2**10
"""Of a pad, a stride or the like. Layouts with larger ones could be huge."""
_REPEATING_MODES = {
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}
"""Those of a nearest Resize in which output i is input `i // scale`."""

_ACTIVATIONS = ("Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh")
_ARITHMETIC = ("Add", "Mul", "Sub")


class Layers:
    """Reads the nodes that follow a canvas, in order.

    Attributes:
        maps: The map for each value that has been read.
    """

    def __init__(self, canvas: ir.Value, channels: int, constants: Constants) -> None:
        self.maps = {canvas: Map((), channels, layouts.Join())}
        self._constants = constants

    def read(self, node: ir.Node) -> list[ir.Node]:
        """Add a map for a node. Returns the nodes that it covers: this, and any fused with it."""
        require(len(node.outputs) == 1)
        if node.op_type in CONVOLUTIONS:
            result, covered = self._convolution(node)
        else:
            result, covered = _READERS[node.op_type](self, node), [node]
        self.maps[covered[-1].outputs[0]] = result
        return covered

    def _map(self, node: ir.Node, slot: int = 0) -> Map:
        value = operand(node, slot)
        if value is None or value not in self.maps:
            raise Unmatched
        return self.maps[value]

    def _array(self, node: ir.Node, slot: int, dtype: Any, default: Any = None) -> Array:
        """A constant input, which must have this type and be finite."""
        value = operand(node, slot)
        if value is None and default is not None:
            return np.asarray(default, dtype)
        array = self._constants.get(value)
        if array is None or array.dtype != dtype or not np.isfinite(array).all():
            raise Unmatched
        return array

    def _convolution(self, node: ir.Node) -> tuple[Map, list[ir.Node]]:
        source, weight = self._map(node), self._array(node, 1, np.float32)
        require(weight.ndim == 4 and weight.size)
        is_transposed = node.op_type == "ConvTranspose"
        weight = weight.transpose((2, 3, 0, 1) if is_transposed else (2, 3, 1, 0))
        height, width, inputs, outputs = weight.shape
        window = _window(node, (height, width))
        require(not is_transposed or window == layouts.Window(window.size, window.size))
        bias = self._array(node, 2, np.float32, np.zeros(outputs))
        require(inputs == source.channels and bias.shape == (outputs,))

        covered, after = self._scalings_after(node, outputs)
        with np.errstate(all="ignore"):
            weights = (weight * after.scale).astype(np.float32).reshape(-1, inputs, outputs)
            bias = (bias * after.scale + after.shift).astype(np.float32)
        require(np.isfinite(weights).all() and np.isfinite(bias).all())
        floor, follower = maps.NO_FLOOR, only_reader(covered[-1])
        if follower is not None and follower.op_type == "Relu":
            floor, covered = 0.0, [*covered, follower]

        if is_transposed:
            return maps.upsampled(source, window.size, weights, bias, floor), covered
        return maps.convolved(source, window, weights, bias, floor), covered

    def _scalings_after(self, node: ir.Node, channels: int) -> tuple[list[ir.Node], Affine]:
        """A node with the BatchNorm and the like that follow it, and what those come to."""
        covered, total = [node], Affine(np.ones(channels), np.zeros(channels))
        while (follower := only_reader(covered[-1])) is not None:
            try:
                scale, shift = self._affine(follower, covered[-1].outputs[0], channels)
            except Unmatched:
                break
            with np.errstate(all="ignore"):
                total = Affine(total.scale * scale, total.shift * scale + shift)
            covered.append(follower)
        return covered, total

    def _affine(self, node: ir.Node, x: ir.Value | None, channels: int) -> Affine:
        """What a BatchNorm, or arithmetic with a constant, does to its input `x`, in float64."""
        if node.op_type == "BatchNormalization":
            return self._batch_norm(node, channels)
        require(node.op_type in _ARITHMETIC and len(node.inputs) == 2)
        is_first = node.inputs[0] is x
        constant = self._array(node, int(is_first), np.float32).astype(np.float64)
        require(constant.ndim <= 4)
        shape = (1,) * (4 - constant.ndim) + constant.shape
        require(shape in ((1, 1, 1, 1), (1, channels, 1, 1)))
        one, constant = np.ones(1), constant.reshape(-1)
        if node.op_type == "Mul":
            return Affine(constant, 0 * one)
        if node.op_type == "Add":
            return Affine(one, constant)
        return Affine(one, -constant) if is_first else Affine(-one, constant)

    def _batch_norm(self, node: ir.Node, channels: int) -> Affine:
        _attributes(node, epsilon=None, momentum=None, training_mode=None)  # and no others
        arrays = [self._array(node, slot, np.float32).astype(np.float64) for slot in (1, 2, 3, 4)]
        require(all(array.shape == (channels,) for array in arrays))
        return Affine.of_batch_norm(node, arrays)

    def _arithmetic(self, node: ir.Node) -> Map:
        slots = [slot for slot, value in enumerate(node.inputs) if value in self.maps]
        sources = [self._map(node, slot) for slot in slots]
        channels = max(source.channels for source in sources)
        if len(sources) == 1:
            scale, shift = self._affine(node, node.inputs[slots[0]], channels)
            return cellwise("Add", [cellwise("Mul", sources, scale)], shift)
        require(node.op_type in _ARITHMETIC and len(node.inputs) == 2)
        require(all(source.channels in (1, channels) for source in sources))
        return cellwise(node.op_type, sources)

    def _activation(self, node: ir.Node) -> Map:
        source, attributes = self._map(node), _attributes(node, alpha=None, beta=None)
        given = {name: value for name, value in attributes.items() if value is not None}
        return cellwise(node.op_type, [source], **given)

    def _clip(self, node: ir.Node) -> Map:
        source = self._map(node)
        low, high = self._array(node, 1, np.float32, -np.inf), self._array(node, 2, "f4", np.inf)
        require(low.shape == high.shape == ())
        return cellwise("Clip", [source], low, high)

    def _concat(self, node: ir.Node) -> Map:
        require(_attributes(node, axis=None)["axis"] in (1, -3))
        sources = [self._map(node, slot) for slot in range(len(node.inputs))]
        return cellwise("Concat", sources, axis=1)

    def _pad(self, node: ir.Node) -> Map:
        source, pads = self._map(node), self._array(node, 1, np.int64)
        require(_attributes(node, mode="constant")["mode"] == "constant")
        require(pads.shape == (8,) and not pads[[0, 1, 4, 5]].any())
        require(not self._array(node, 2, np.float32, 0).any())
        require(self._array(node, 3, np.int64, range(4)).tolist() == [0, 1, 2, 3])
        border = layouts.Border(_sizes(pads[[2, 3, 6, 7]].tolist(), 4, least=0))
        return Map((source,), source.channels, border)

    def _resize(self, node: ir.Node) -> Map:
        attributes = _attributes(
            node,
            mode="nearest",
            coordinate_transformation_mode="half_pixel",
            nearest_mode="round_prefer_floor",
            antialias=0,
            exclude_outside=0,
            # These have no effect on such a Resize.
            cubic_coeff_a=None,
            extrapolation_value=None,
            keep_aspect_ratio_policy=None,
        )
        mode, *rounding, antialias, exclude_outside = list(attributes.values())[:5]
        require(mode == "nearest" and tuple(rounding) in _REPEATING_MODES)
        require(not antialias and not exclude_outside)
        scales = self._array(node, 2, np.float32)
        require(scales.shape == (4,) and scales[0] == scales[1] == 1 and not (scales % 1).any())
        block = _sizes([int(scale) for scale in scales[2:]], 2)
        source = self._map(node)
        return Map((source,), source.channels, layouts.Repeat(block))


_READERS: dict[str, Callable[[Layers, ir.Node], Map]] = {
    **dict.fromkeys(_ACTIVATIONS, Layers._activation),
    **dict.fromkeys([*_ARITHMETIC, "BatchNormalization"], Layers._arithmetic),
    "Clip": Layers._clip,
    "Concat": Layers._concat,
    "Identity": Layers._map,
    "Pad": Layers._pad,
    "Resize": Layers._resize,
}
CONVOLUTIONS = ("Conv", "ConvTranspose")
OP_TYPES = (*CONVOLUTIONS, *_READERS)


def _attributes(node: ir.Node, **defaults: Any) -> dict[str, Any]:
    """A node's attributes, which must all be among `defaults`."""
    require(node.attributes.keys() <= defaults.keys())
    return defaults | {name: attribute.value for name, attribute in node.attributes.items()}


def _sizes(values: Any, count: int, least: int = 1) -> Any:
    require(isinstance(values, list | tuple) and len(values) == count)
    require(all(isinstance(size, int) and least <= size <= _LARGEST_ATTRIBUTE for size in values))
    return tuple(values)


def _window(node: ir.Node, size: layouts.Pair) -> layouts.Window:
    attributes = _attributes(
        node,
        auto_pad="NOTSET",
        group=1,
        kernel_shape=size,
        output_padding=(0, 0),
        strides=(1, 1),
        dilations=(1, 1),
        pads=(0, 0, 0, 0),
    )
    require(attributes["auto_pad"] == "NOTSET" and attributes["group"] == 1)
    require(_sizes(attributes["kernel_shape"], 2) == size)
    require(_sizes(attributes["output_padding"], 2, least=0) == (0, 0))
    strides, dilations = _sizes(attributes["strides"], 2), _sizes(attributes["dilations"], 2)
    return layouts.Window(size, strides, dilations, _sizes(attributes["pads"], 4, least=0))


def is_plain_3x3(node: ir.Node) -> bool:
    """Whether a node is a Conv that Winograd's method can compute."""
    weight = operand(node, 1)
    if node.op_type != "Conv" or weight is None or (shape_of(weight) or ())[2:] != (3, 3):
        return False
    try:
        return _window(node, (3, 3)).is_plain_3x3
    except Unmatched:
        return False
