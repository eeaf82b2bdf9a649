from __future__ import annotations

from onnx_bev._opdef import F32, Operator, Sizes, TensorSpec
from onnx_bev._ops.bev_pool_v3.spec import BEV_POOL_V3, GRID, pooling_rule


def _rule(sizes: Sizes) -> None:
    pooling_rule(sizes)
    sizes.at_least("grad_out", "c", 1)
    sizes.outputs["grad_feat"] = sizes.inputs.get("feat")
    if "depth" not in sizes.absent:
        sizes.outputs["grad_depth"] = sizes.inputs.get("depth")


BEV_POOL_V3_GRAD = Operator(
    "BEVPoolV3Grad",
    __package__,
    "The exact gradients of BEVPoolV3, accumulated over repeated ranks.",
    inputs=(TensorSpec("grad_out", F32, GRID, "The gradient of the grid."), *BEV_POOL_V3.inputs),
    outputs=(
        TensorSpec(
            "grad_depth", F32, None, "Shaped like `depth`; omitted without it.", optional=True
        ),
        TensorSpec("grad_feat", F32, None, "Shaped like `feat`."),
    ),
    attributes=BEV_POOL_V3.attributes[:1],
    rule=_rule,
    checks=BEV_POOL_V3.checks,
    upstream="Ascend DrivingSDK's `BEVPoolV3Grad`, with any channel count.",
)
