from __future__ import annotations

from onnx_bev import tiling
from onnx_bev._opdef.npu import NpuNode, describe_tiling, describe_workspace


def describe(node: NpuNode) -> str:
    boxes, rows, most_boxes = node.size("N"), node.size("K"), node.size("num_max_objs")
    split = tiling.gaussian(boxes, rows, most_boxes, node.cores, node.ub_bytes)
    return f"{describe_tiling(split)}; {describe_workspace(split)}"
