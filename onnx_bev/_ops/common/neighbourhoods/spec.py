from __future__ import annotations

from onnx_bev._opdef import BOOL, FLOAT, Attribute

# Within these bounds the square of the distance is a normal float32, neither 0 nor infinite.
MAX_DISTANCE = Attribute(
    "max_distance", FLOAT, "Half the cube's edge, or the ball's radius.", low=1e-18, high=1e18
)
BALL = Attribute(
    "ball", BOOL, "Whether candidates lie in a ball, or in a cube.", required=False, default=0
)
