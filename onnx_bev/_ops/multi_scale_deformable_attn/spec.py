from __future__ import annotations

import numpy as np

from onnx_bev._opdef import F32, I32, Array, Check, Operator, Sizes, TensorSpec
from onnx_bev._opdef.checks import first
from onnx_bev._opdef.shapes import known, product


def _rule(sizes: Sizes) -> None:
    sizes["heads*C"] = product(sizes.fill(("heads", "C")))


def _check_levels(sizes: Sizes, shapes: Array, starts: Array) -> str | None:
    for name, values in (("value_spatial_shapes", shapes), ("value_level_start_index", starts)):
        if (values < 0).any():
            return f"{first(name, values, values < 0)}, but cannot be negative"
    if not known(keys := sizes["K"]):
        return None
    areas = shapes.prod(axis=1, dtype=np.int64)
    if (covered := sum(areas.tolist())) != keys:
        return f"input 'value_spatial_shapes' adds up to {covered} keys, but 'value' has {keys}"
    if (wrong := starts + areas > keys).any():
        culprit = first("value_level_start_index", starts, wrong)
        return f"{culprit}, so that level ends past the {keys} keys"
    return None


MULTI_SCALE_DEFORMABLE_ATTN = Operator(
    "MultiScaleDeformableAttn",
    __package__,
    """Sums bilinear samples of several feature maps.

For each query and head, the output is the weighted sum, over levels and points, of the bilinear
sample at `(x*w - 0.5, y*h - 0.5)`. A level is zero outside its edges, and at a location that is
not finite.""",
    inputs=(
        TensorSpec("value", F32, ("B", "K", "heads", "C"), "The levels, flattened and joined."),
        TensorSpec(
            "value_spatial_shapes", I32, ("L", 2), "Each level's h and w; their areas add up to K."
        ),
        TensorSpec("value_level_start_index", I32, ("L",), "Each level's first key."),
        TensorSpec(
            "sampling_locations",
            F32,
            ("B", "Q", "heads", "L", "P", 2),
            "x and y, from 0 to 1 across a level.",
            position=True,
        ),
        TensorSpec(
            "attention_weights", F32, ("B", "Q", "heads", "L", "P"), "Each sample's weight."
        ),
    ),
    outputs=(TensorSpec("output", F32, ("B", "Q", "heads*C"), "The heads, side by side."),),
    rule=_rule,
    checks=(Check(("value_spatial_shapes", "value_level_start_index"), _check_levels),),
    upstream="""DrivingSDK's and MMCV's operator. TensorRT's `MultiScaleDeformableAttnTRT` also
holds a softmax and offset scaling, so it is no alias of this one.""",
)
