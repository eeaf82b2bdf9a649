"""The converter for the layer normalisation in the head of NVIDIA's CUDA-BEVFusion."""

from __future__ import annotations

import numpy as np

from onnx_bev._errors import ModelError
from onnx_bev._passes.foreign.node import Converter, Foreign
from onnx_bev._passes.graph.values import shape_of
from onnx_bev._tracing import Term

_LAYER_NORM_OPSET = 17


def _layer_norm(node: Foreign) -> list[Term]:
    """The plugin normalises the last axis, whatever `axis` says. So no other has a sure meaning."""
    x, weight, bias = node.inputs(3)
    if node.attribute("axis", default=-1) != len(shape_of(x.value) or ()) - 1:
        node.refuse_unless("axis", -1)
    epsilon = node.attribute("epsilon")
    if not isinstance(epsilon, float):
        raise ModelError(f"attribute 'epsilon' is {epsilon!r:.60}, expected a float")
    inputs = (term.to(np.float32) for term in (x, weight, bias))
    return [node.output(node.g.LayerNormalization(*inputs, axis=-1, epsilon=epsilon), like=x)]


CONVERTERS = (
    Converter(
        "NVIDIA Lidar_AI_Solution",
        ("nv::CustomLayerNormalization",),
        _layer_norm,
        "LayerNormalization",
        _LAYER_NORM_OPSET,
    ),
)
