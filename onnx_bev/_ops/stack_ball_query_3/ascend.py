from __future__ import annotations

from onnx_bev._opdef.npu import NpuNode
from onnx_bev._ops.stack_ball_query import ascend


def describe(node: NpuNode) -> str:
    if node.sizes["min_radius"]:
        node.problems.append("CANN's operator has no 'min_radius'")
    return ascend.describe(node)
