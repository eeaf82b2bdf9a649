from __future__ import annotations

from onnx_bev import tiling
from onnx_bev._opdef.npu import NpuNode, describe_tiling, describe_workspace


def describe(node: NpuNode) -> str:
    centers, samples = node.size("M"), node.size("sample_num")
    split = tiling.stack_ball_query(centers, samples, node.cores, dtype=node.dtype("xyz"))
    fields = describe_tiling(split, "total_idx_length", "tiling_key")
    return f"{fields}; {describe_workspace(split)}"
