from __future__ import annotations

from onnx_bev._opdef import COUNTS, FLOAT, FLOATS, I32, Attribute, Operator, TensorSpec, positive
from onnx_bev._opdef.checks import counts

STACK_BALL_QUERY = Operator(
    "StackBallQuery",
    __package__,
    """Finds the first points within a radius of each centre.

The counts split points and centres into B frames, which may be empty. Each centre takes the
first `sample_num` points of its frame, in input order, with
`(dx*dx + dy*dy) + dz*dz < max_radius*max_radius`. Indices are local to the frame. The rest of a
row repeats its first hit, and a ball with no hit is `[-1, 0, 0, ...]`. NaN and infinite
coordinates never hit.""",
    inputs=(
        TensorSpec(
            "xyz",
            FLOATS,
            (3, "N"),
            "Points, one in each column.",
            hint="each point is a column, so transpose [N, 3] points",
            position=True,
        ),
        TensorSpec(
            "center_xyz",
            FLOATS,
            ("M", 3),
            "Centres.",
            hint="unlike in xyz, each centre is a row",
            position=True,
        ),
        TensorSpec("xyz_batch_cnt", COUNTS, ("B",), "Points in each frame; they add up to N."),
        TensorSpec(
            "center_xyz_batch_cnt", COUNTS, ("B",), "Centres in each frame; they add up to M."
        ),
    ),
    outputs=(TensorSpec("idx", I32, ("M", "sample_num"), "The points of each ball."),),
    attributes=(
        Attribute("max_radius", FLOAT, "Radius of the balls.", low=0, exclusive=True),
        positive("sample_num", "Points per ball."),
    ),
    checks=(counts("xyz_batch_cnt", "N", "points"), counts("center_xyz_batch_cnt", "M", "centres")),
    upstream="""CANN's `StackBallQuery`. float16 is widened to float32 here, while upstream
computes in half. CANN's shape function takes the row count from the count tensor; like its
kernel, we use M.""",
)
