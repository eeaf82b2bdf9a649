from __future__ import annotations

from onnx_bev import tiling
from onnx_bev._npu import Plan, fields


def describe(plan: Plan) -> str:
    c = plan.size("c")
    if c % 8 or c > 360:
        plan.problems.append(f"c is {c}, but the NPU needs a multiple of 8 up to 360")
    split = tiling.bev_pool_v3(plan.size("P"), c, "depth" in plan.sizes.inputs, plan.cores, plan.ub_bytes)
    return f"{fields(split)}; no workspace beyond CANN's own"
