from __future__ import annotations

from onnx_bev._opdef import F32, FLOAT, I64, Attribute, Operator, TensorSpec
from onnx_bev._opdef.checks import finite

ROTATED_BOX_NMS = Operator(
    "RotatedBoxNms",
    __package__,
    """Suppresses boxes that overlap a better one in the x-y plane.

Visits boxes by falling score, the lowest index first on a tie, and drops a box whose IoU with a
kept box is above the threshold. IoU is computed in float64. Identical boxes have IoU 1. Boxes
that only touch, or whose dx or dy is not positive, have IoU 0. A value that is not finite is an
error.""",
    inputs=(
        TensorSpec(
            "boxes", F32, ("N", 7), "x, y, z, dx, dy, dz, and yaw counter-clockwise.", position=True
        ),
        TensorSpec("scores", F32, ("N",), "Higher is better."),
    ),
    outputs=(TensorSpec("keep", I64, ("kept",), "The kept boxes, best first."),),
    attributes=(
        Attribute(
            "iou_threshold", FLOAT, "The greatest IoU that two kept boxes may have.", low=0, high=1
        ),
    ),
    data_sizes=("kept",),
    checks=(finite("boxes"), finite("scores")),
    upstream="The schema is ours, after MMCV's `nms3d`.",
)
