from __future__ import annotations

from onnx_bev._opdef import F32, I32, U8, Array, Check, Operator, Sizes, TensorSpec, positive
from onnx_bev._opdef.checks import first
from onnx_bev._ops.gaussian.spec import MAP_SIZE


def _rule(sizes: Sizes) -> None:
    sizes.at_least("mask", "masks", "n")
    sizes.at_least("cur_class_id", "ids", "n")


def _check_boxes(sizes: Sizes, mask: Array, ids: Array, radius: Array) -> str | None:
    ids = ids[: len(radius)]
    drawn = (mask[: len(radius)] != 0) & (ids >= 1)
    if (wrong := drawn & (ids > sizes["num_classes"])).any():
        return f"{first('cur_class_id', ids, wrong)}, but ids run from 1 to {sizes['num_classes']}"
    if (wrong := drawn & (radius < 0)).any():
        return f"{first('radius', radius, wrong)}, but a radius cannot be negative"
    return None


DRAW_GAUSSIAN_TO_HEATMAP = Operator(
    "DrawGaussianToHeatmap",
    __package__,
    """Draws each box as a Gaussian on its class's plane.

A box is skipped if its mask is 0 or its class id is below 1. For the others, an id above
`num_classes` or a negative radius is an error. At offsets `i`, `j` of at most `radius` from the
centre, clipped to the map, the plane keeps the greater of its value and
`exp(-(i*i + j*j) / (2*s*s))`, with `s = (2*radius + 1) / 6`.""",
    inputs=(
        TensorSpec("mask", U8, ("masks",), "0 skips a box. At least n long."),
        TensorSpec(
            "cur_class_id",
            I32,
            ("ids",),
            "Class ids, from 1; a lower one skips the box. At least n long.",
        ),
        TensorSpec(
            "center_int",
            I32,
            (2, "n"),
            "Cells, as x then y.",
            hint="each centre is a column, so transpose them",
        ),
        TensorSpec("radius", I32, ("n",), "Radii in cells."),
    ),
    outputs=(
        TensorSpec(
            "heatmap",
            F32,
            ("num_classes", "feature_map_size_y", "feature_map_size_x"),
            "The planes.",
        ),
    ),
    attributes=(positive("num_classes", "Planes."), *MAP_SIZE),
    rule=_rule,
    checks=(Check(("mask", "cur_class_id", "radius"), _check_boxes),),
    upstream="""Ascend DrivingSDK's `DrawGaussianToHeatmap`. Work follows the clipped window,
whatever the radius.""",
)
