from __future__ import annotations

from onnx_bev import tiling
from onnx_bev._npu import WORKSPACE, Plan, fields


def describe(plan: Plan) -> str:
    split = tiling.stack_ball_query(plan.size("M"), plan.size("sample_num"), plan.cores)
    return f"{fields(split)} tiling_key={1 if plan.dtype('xyz') == 'float32' else 2}; {WORKSPACE}"
