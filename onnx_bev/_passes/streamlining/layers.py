"""Faster nodes for some of the layers that detectors have.

Those on channels-first tensors become matrix products on rows of channels, with no Transpose of a
large tensor.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_bev._opdef import DOMAIN, Array
from onnx_bev._ops.stack_group_points.lowering import gathered
from onnx_bev._passes.graph.editing import replace, trace_for
from onnx_bev._passes.graph.matching import (
    Affine,
    Unmatched,
    matching,
    only_reader,
    require,
    source,
)
from onnx_bev._passes.graph.values import fixed_shape, shape_of
from onnx_bev._passes.standard.constants import Constants
from onnx_bev._tracing import Term, Trace


def _shape(value: ir.Value | None) -> tuple[Any, ...]:
    return (value and shape_of(value)) or ()


class _Rules:
    def __init__(self, constants: Constants, opset: int) -> None:
        self._constants, self._opset = constants, opset

    def _pointwise(self, conv: ir.Node) -> tuple[Array, Array]:
        """The weights `[Cin, Cout]` and the bias of a Conv that mixes only channels."""
        weight = self._constants.required(matching(conv, "Conv", group=1), 1)
        ones = [1] * (weight.ndim - 2)
        matching(conv, "Conv", kernel_shape=ones, strides=ones, pads=[0, 0] * len(ones))
        bias = (
            self._constants.required(conv, 2)
            if len(conv.inputs) > 2
            else np.zeros(len(weight), weight.dtype)
        )
        return weight.reshape(len(weight), -1).T.copy(), bias

    def _layers_after(self, g: Trace, node: ir.Node, rows: Term) -> tuple[ir.Node, Term]:
        """Apply the Relus and pointwise Convs that follow `node`. Also returns the last of them."""
        while (reader := only_reader(node)) and reader.op_type in ("Relu", "Conv"):
            is_relu = reader.op_type == "Relu"
            node, rows = reader, g.Relu(rows) if is_relu else g.Gemm(rows, *self._pointwise(reader))
        return node, rows

    def layers_on_one_cell(self, conv: ir.Node) -> None:
        """Second stages use Conv1d on `[proposals, C, 1]`, which reads the weights for each one."""
        require(_shape(conv.inputs[0])[2:] == (1,))
        g = trace_for(conv, self._opset)
        rows = g.Gemm(g.term(conv.inputs[0]).without_axis(2), *self._pointwise(conv))
        last, rows = self._layers_after(g, conv, rows)
        replace(last, g, [rows.new_axis(2)])

    def pillar_layer(self, norm: ir.Node) -> None:
        """Linear on `[pillars, points, C]`, and a BatchNorm between two Transposes."""
        forth = source(norm.inputs[0], "Transpose", perm=[0, 2, 1])
        linear = source(forth.inputs[0], "MatMul")
        back = matching(only_reader(norm), "Transpose", perm=[0, 2, 1])
        weights = self._constants.required(linear, 1)
        require(weights.ndim == 2)
        statistics = [self._constants.required(norm, slot) for slot in (1, 2, 3, 4)]
        scale, shift = Affine.of_batch_norm(norm, statistics)

        g = trace_for(norm, self._opset)
        x = g.term(linear.inputs[0])
        last, rows = back, g.Gemm(g.Flatten(x, axis=2), weights * scale, shift)
        if (reader := only_reader(back)) and reader.op_type == "Relu":
            last, rows = reader, g.Relu(rows)  # which onnxruntime then fuses with the Gemm
        replace(last, g, [rows.reshape(x.size(0), x.size(1), len(scale))])

    def matrix_on_many_points(self, product: ir.Node) -> None:
        """Each camera's matrix `[N, 1, 1, 1, 3, 3]` times its points `[N, D, H, W, 3, 1]`.

        As it stands, that is a million products of their own.
        """
        matrices, columns = (fixed_shape(value) or () for value in product.inputs)
        require(len(matrices) == len(columns) > 2 and columns[-1] == 1)
        leading = len(np.trim_zeros(np.subtract(matrices[:-2], 1), "b"))
        result = fixed_shape(product.outputs[0]) or ()
        require(result and math.prod(columns[leading:-2]) > 1)

        g = trace_for(product, self._opset)
        rows = g.term(product.inputs[1]).reshape(*columns[:leading], -1, columns[-2])
        turned = g.term(product.inputs[0]).reshape(*matrices[:leading], *matrices[-2:])
        turned = turned.transpose(*range(leading), leading + 1, leading)
        replace(product, g, [g.MatMul(rows, turned).reshape(*result)])

    def set_abstraction(self, conv: ir.Node) -> None:
        """Layers on the offsets and features of each ball's points, and then a maximum.

        A point is in many balls. So the first layer's product with its features is made once,
        before they are gathered.
        """
        unsqueeze = source(conv.inputs[0], "Unsqueeze")
        require(self._constants.required(unsqueeze, 1).tolist() == [0])
        transpose = source(unsqueeze.inputs[0], "Transpose", perm=[1, 0, 2])
        concat = source(transpose.inputs[0], "Concat", axis=1)
        require(len(concat.inputs) == 2 and _shape(concat.inputs[0])[1:2] == (3,))
        weights, bias = self._pointwise(conv)

        g = trace_for(conv, self._opset)
        offsets = g.term(concat.inputs[0])  # [balls, 3, samples]
        balls, samples = offsets.size(0), offsets.size(2)
        of_features = self._gathered_products(g, source(concat.inputs[1], "Where"), weights[3:])
        # A fourth coordinate of ones brings the bias in, and spares a pass over the large result.
        by_axis = g.Pad(g.Flatten(offsets.transpose(1, 0, 2), axis=1), [0, 0, 1, 0], 1.0)
        for_offsets = np.vstack([weights[:3], bias])
        rows = g.Gemm(by_axis, for_offsets, g.Flatten(of_features, axis=2), transA=1)
        last, rows = self._layers_after(g, conv, rows)

        pool, new_axes = self._maximum_of_samples(last)
        best = g.ReduceMax(rows.reshape(balls, samples, rows.size(1)), [1], keepdims=0)
        replace(pool, g, [best.transpose(1, 0).new_axis(*new_axes)])

    def _gathered_products(self, g: Trace, zeroing: ir.Node, weights: Array) -> Term:
        """`[balls, samples, Cout]`, for a Where that clears the features of empty balls."""
        group = source(zeroing.inputs[2], "StackGroupPoints", DOMAIN)
        require(
            _shape(zeroing.inputs[0])[1:] == (1, 1)
            and not self._constants.required(zeroing, 1).any()
        )
        features, feature_counts, indices, index_counts = map(g.term, group.inputs)
        is_empty = g.term(zeroing.inputs[0]).without_axis(2)
        marked = g.Where(is_empty, -1, indices.to(np.int64))
        counts = feature_counts.to(np.int64), index_counts.to(np.int64)
        return gathered(g, g.MatMul(features, weights), counts[0], marked, counts[1])

    def _maximum_of_samples(self, layer: ir.Node) -> tuple[ir.Node, tuple[int, ...]]:
        """The node that pools `[1, C, balls, samples]`, and the axes of size 1 in its result."""
        pool, samples = only_reader(layer), _shape(layer.outputs[0])[-1:]
        if pool is not None and pool.op_type == "MaxPool":
            return matching(pool, "MaxPool", kernel_shape=[1, *samples], pads=[0] * 4), (0, 3)
        pool = matching(pool, "ReduceMax", keepdims=0)
        require(self._constants.required(pool, 1).tolist() in ([-1], [3]))
        return pool, (0,)


def rewrite_layers(model: ir.Model, constants: Constants) -> None:
    rules = _Rules(constants, model.opset_imports[""])
    by_op_type: dict[str, list[Callable[[ir.Node], None]]] = {
        "Conv": [rules.set_abstraction, rules.layers_on_one_cell],
        "BatchNormalization": [rules.pillar_layer],
        "MatMul": [rules.matrix_on_many_points],
    }
    for node in list(model.graph):
        for rule in by_op_type.get(node.op_type, ()):
            if node.graph is not None:  # or else an earlier rule has replaced it
                with contextlib.suppress(Unmatched):
                    rule(node)
