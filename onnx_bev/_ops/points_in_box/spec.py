from __future__ import annotations

from onnx_bev._opdef import F32, FLOAT, I32, Attribute, Operator, TensorSpec
from onnx_bev._opdef.checks import finite

POINTS_IN_BOX = Operator(
    "PointsInBox",
    __package__,
    """Finds the first box that holds each point.

With `(x, y, z)` the point less the box's middle, `along = x*cos + y*sin` and
`across = y*cos - x*sin`. The point is inside if `|along| - dx/2 < margin`,
`|across| - dy/2 < margin` and `|z| <= dz/2`. So the top and bottom faces are inside, and without a
margin the sides are not. The yaw's cosine and sine are rounded from float64.

A point that is not finite is in no box. A box that is not finite is an error. Memory follows the
points plus the boxes.""",
    inputs=(
        TensorSpec(
            "boxes",
            F32,
            ("B", 7, "T"),
            "A column for each box: its middle's x, y, z, then dx, dy, dz, and yaw "
            "counter-clockwise.",
            hint="each box is a column, so transpose the last two axes",
            position=True,
        ),
        TensorSpec("pts", F32, ("B", "N", 3), "Each frame's points.", position=True),
    ),
    outputs=(
        TensorSpec("boxes_idx_of_points", I32, ("B", "N"), "The lowest box that holds it, or -1."),
    ),
    attributes=(
        Attribute(
            "margin",
            FLOAT,
            "How far beyond its sides a box reaches.",
            low=0,
            required=False,
            default=0.0,
        ),
    ),
    checks=(finite("boxes"),),
    upstream="""DrivingSDK's operator, to which `margin` is added. OpenPCDet's `points_in_boxes_gpu`
has a margin of 1e-5. MMCV's `points_in_boxes_part` has none, and its z is the box's bottom.""",
    since=3,
)
