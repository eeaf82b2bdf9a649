"""The converter for deformable attention."""

from __future__ import annotations

from onnx_bev._ops.multi_scale_deformable_attn.spec import MULTI_SCALE_DEFORMABLE_ATTN
from onnx_bev._passes.foreign.node import Foreign
from onnx_bev._tracing import Term


def deformable(node: Foreign) -> Term:
    """MMDeploy's node and DrivingSDK's: ours but for the integer types, and `im2col_step`, which has no effect."""
    inputs = node.inputs(5)
    return node.emit(MULTI_SCALE_DEFORMABLE_ATTN, inputs, inputs[0])
