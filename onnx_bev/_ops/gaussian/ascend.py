from __future__ import annotations

from onnx_bev import tiling
from onnx_bev._npu import WORKSPACE, Plan, fields


def describe(plan: Plan) -> str:
    split = tiling.gaussian(plan.size("N"), plan.size("K"), plan.size("num_max_objs"), plan.cores, plan.ub_bytes)
    return f"{fields(split)}; {WORKSPACE}"
