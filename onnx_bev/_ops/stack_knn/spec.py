from __future__ import annotations

from onnx_bev._opdef import F32, I32, Operator, TensorSpec, positive
from onnx_bev._ops.stack_ball_query.spec import STACK_BALL_QUERY

STACK_KNN = Operator(
    "StackKnn",
    __package__,
    """Finds each centre's nearest points.

The counts split points and centres into B frames, which may be empty. Each centre takes the `k`
points of its frame with the least `(dx*dx + dy*dy) + dz*dz`, the nearest first and the lowest index
on a tie. Indices are local to the frame. A distance that is not finite never counts. Places left
over hold index 0 and infinity, and a row with no neighbour starts with -1.""",
    inputs=STACK_BALL_QUERY.inputs,
    outputs=(
        TensorSpec("idx", I32, ("M", "k"), "The nearest points."),
        TensorSpec("dist2", F32, ("M", "k"), "Their squared distances."),
    ),
    attributes=(positive("k", "Points to find. The kernel is made for up to a few hundred."),),
    checks=STACK_BALL_QUERY.checks,
    upstream="""The schema is ours, after MMCV's `knn`, which returns `[B, k, M]`, and its
`three_nn`, which returns the square root.""",
    since=2,
)
