"""Converters for attention. They read sizes in the graph, so none needs to be known."""

from __future__ import annotations

import numpy as np

from onnx_bev._ops.multi_scale_deformable_attn.spec import MULTI_SCALE_DEFORMABLE_ATTN as ATTENTION
from onnx_bev._passes.foreign.node import Converter, Foreign
from onnx_bev._tracing import Term, Trace

_NOWHERE = -2.0
"""A sampling location that misses every level."""


def _plain(node: Foreign) -> list[Term]:
    """Ours, but for the integer types and for `im2col_step`, which has no effect."""
    inputs = node.inputs(5)
    return [node.output(node.emit(ATTENTION, inputs), like=inputs[0])]


def _split_heads(out: Term, value: Term) -> Term:
    return out.reshape(out.size(0), out.size(1), value.size(2), value.size(3))


def _tensorrt(node: Foreign) -> list[Term]:
    inputs = node.inputs(5)
    value = inputs[0]
    return [node.output(_split_heads(node.emit(ATTENTION, inputs), value), like=value)]


def _level_starts(g: Trace, shapes: Term) -> Term:
    if shapes.constant is not None and shapes.constant.shape[-1:] == (2,):
        areas = shapes.constant.reshape(-1, 2).astype(np.int64).prod(axis=1)
        return g.term(areas.cumsum() - areas)
    table = shapes.to(np.int64).reshape(-1, 2)
    return g.CumSum(table.take(0, axis=1) * table.take(1, axis=1), 0, exclusive=1)


def _bevformer(node: Foreign) -> list[Term]:
    """This node also holds the softmax, and adds offsets in pixels to reference points."""
    g = node.g
    value, shapes, references, offsets, logits = node.inputs(5)
    node.require_rank(value, "B", "K", "heads", "C")
    node.fold(shapes)
    starts, shapes = _level_starts(g, shapes), shapes.reshape(-1, 2)
    heads, levels = value.size(2), shapes.size()

    # In these shapes, 0 keeps the batch and the queries as they are.
    def unflatten(term: Term, *dims: Term | int) -> Term:
        return g.Reshape(term.to(np.float32), g.vector(0, 0, *dims))

    weights = unflatten(g.Softmax(unflatten(logits, heads, -1), axis=3), heads, levels, -1)
    points = weights.size(4)
    references = unflatten(references, 1, 1, -1, 2)
    reference_of_point = g.Mod(g.arange(points), references.size(4))
    widths_and_heights = shapes.to(np.float32).take([1, 0], axis=1).new_axis(1)
    offsets = unflatten(offsets, heads, levels, points, 2) / widths_and_heights
    locations = references.take(reference_of_point, axis=4) + offsets

    out = node.emit(ATTENTION, [value, shapes, starts, locations, weights])
    return [node.output(_split_heads(out, value), like=value)]


def _sparse4d(node: Foreign) -> list[Term]:
    """Each group of channels is a head, and each level of each camera is a level."""
    g = node.g
    features, shapes, starts, locations, weights = node.inputs(5)
    node.require_rank(locations, "B", "A", "P", "N", 2)
    node.require_rank(weights, "B", "A", "P", "N", "L", "G")
    batch, anchors, points, cameras, levels, groups = (weights.size(axis) for axis in range(6))

    # Upstream skips a point that is not strictly inside its image, though it may touch the edge.
    locations = locations.to(np.float32)
    inside = (locations > 0.0) & (locations < 1.0)
    locations = g.Where(inside, locations, _NOWHERE).transpose(0, 1, 3, 2, 4).new_axis(2, 4)
    locations = g.Expand(locations, g.vector(1, 1, groups, 1, levels, 1, 1))
    samples = (batch, anchors, groups, cameras * levels, points)
    inputs = [
        g.Reshape(features, g.vector(0, 0, groups, -1)),
        shapes.reshape(-1, 2),
        starts.reshape(-1),
        locations.reshape(*samples, 2),
        weights.transpose(0, 1, 5, 3, 4, 2).reshape(*samples),
    ]
    return [node.output(node.emit(ATTENTION, inputs), like=features)]


def _qkv(node: Foreign) -> list[Term]:
    g = node.g
    inputs = node.inputs(3)
    for term in inputs:
        node.require_rank(term, "B", "L", "E")
    q, k, v = (term.to(np.float32) for term in inputs)
    scaled = q / g.Sqrt(q.size(2).to(np.float32))
    weights = g.Softmax(g.MatMul(scaled, k.transpose(0, 2, 1)), axis=2)
    return [node.output(g.MatMul(weights, v), like=inputs[0])]


CONVERTERS = (
    Converter("MMDeploy", ("mmdeploy::MMCVMultiScaleDeformableAttention",), _plain, ATTENTION),
    Converter(
        "DrivingSDK",
        ("npu::MultiScaleDeformableAttn", "MultiScaleDeformableAttn"),
        _plain,
        ATTENTION,
    ),
    Converter("TensorRT", ("MultiscaleDeformableAttnPlugin_TRT",), _tensorrt, ATTENTION),
    Converter(
        "BEVFormer_tensorrt",
        ("MultiScaleDeformableAttnTRT", "MultiScaleDeformableAttnTRT2"),
        _bevformer,
        ATTENTION,
    ),
    Converter("SparseEnd2End", ("custom::DeformableAttentionAggrPlugin",), _sparse4d, ATTENTION),
    Converter("BEVFormer_tensorrt", ("QKVTRT", "QKVTRT2"), _qkv, "MatMul and Softmax"),
)
