from __future__ import annotations

from typing import Any

from onnx_bev._opdef import BOOL, F32, FLOAT, INT, Attribute, Operator, Sizes, TensorSpec
from onnx_bev._opdef.attributes import Kind
from onnx_bev._opdef.checks import finite

FIVE_COLUMNS, SEVEN_COLUMNS = 1, 3
AREA, IOU, SHARE_OF_A = 0, 1, 2
LEAST_DIVISOR = 1e-8

COLUMNS = {FIVE_COLUMNS: [0, 1, 1, 2, 3, 3, 4], SEVEN_COLUMNS: [0, 1, 2, 3, 4, 5, 6]}
"""By `format_flag`, the columns that make a box of seven. Its z and dz are never read."""


def _rule(sizes: Sizes) -> None:
    is_aligned = sizes["aligned"]
    if sizes["format_flag"] is not None:
        width = 5 if sizes["format_flag"] == FIVE_COLUMNS else 7
        sizes.match("boxes_a", ("N", width))
        sizes.match("boxes_b", ("N" if is_aligned else "M", width))
    if is_aligned is not None:
        sizes.outputs["res"] = sizes.fill(("N",) if is_aligned else ("N", "M"))
    else:
        sizes.outputs["res"] = None


def _option(name: str, kind: Kind, doc: str, default: Any, *choices: Any) -> Attribute:
    return Attribute(name, kind, doc, required=False, default=default, choices=choices)


BOXES_OVERLAP_BEV = Operator(
    "BoxesOverlapBev",
    __package__,
    """Measures how much boxes overlap in the x-y plane.

The geometry is RotatedBoxNms's, in float64. Boxes that only touch, or whose dx or dy is not
positive, share nothing. A divisor is at least 1e-8. A value that is not finite is an error.""",
    inputs=(
        TensorSpec("boxes_a", F32, ("N", "K"), "Boxes, as `format_flag` says.", position=True),
        TensorSpec("boxes_b", F32, ("M", "K"), "The other boxes.", position=True),
    ),
    outputs=(TensorSpec("res", F32, None, "`[N, M]`, or `[N]` if `aligned`."),),
    attributes=(
        _option(
            "format_flag",
            INT,
            "1: a box is x, y, dx, dy, yaw. 3: it is x, y, z, dx, dy, dz, yaw.",
            FIVE_COLUMNS,
            *COLUMNS,
        ),
        _option(
            "clockwise",
            BOOL,
            "1: the yaw turns from x towards y, which is clockwise in an image. 0 negates it.",
            1,
        ),
        _option(
            "mode_flag",
            INT,
            "0: the shared area. 1: the IoU. 2: the shared area over that of the box of `boxes_a`.",
            AREA,
            *(AREA, IOU, SHARE_OF_A),
        ),
        _option("aligned", BOOL, "Compare only row i with row i. Then M must equal N.", 0),
        _option("margin", FLOAT, "No effect: the geometry is exact.", 1e-5, 1e-5),
    ),
    rule=_rule,
    checks=(finite("boxes_a"), finite("boxes_b")),
    upstream="""DrivingSDK's operator, without its corner formats 0 and 2, and without its margin.
MMCV's `box_iou_rotated` is exact too. Its `boxes_overlap_bev` and `boxes_iou3d`, and all of
OpenPCDet's functions, count a corner up to 1 cm outside a box as inside. So their IoU of nearly
equal boxes can differ from ours by several hundredths, and can be above 1.""",
    since=3,
)
