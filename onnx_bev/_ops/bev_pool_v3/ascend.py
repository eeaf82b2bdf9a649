from __future__ import annotations

from onnx_bev import tiling
from onnx_bev._opdef.npu import NpuNode, describe_tiling


def describe(node: NpuNode) -> str:
    c = node.size("c")
    if c % 8 or c > 360:
        node.problems.append(f"c is {c}, but the NPU needs a multiple of 8 up to 360")
    with_depth = "depth" in node.sizes.inputs
    split = tiling.bev_pool_v3(node.size("P"), c, with_depth, node.cores, node.ub_bytes)
    return f"{describe_tiling(split, 'channel', 'tiling_key')}; no workspace beyond CANN's own"
