from __future__ import annotations

from onnx_bev._opdef import F32, FLOATS, I32, Operator, TensorSpec, positive
from onnx_bev._ops.common.neighbourhoods.spec import BALL, MAX_DISTANCE
from onnx_bev._ops.stack_knn.spec import STACK_KNN

STACK_LOCAL_KNN = Operator(
    "StackLocalKnn",
    __package__,
    """Finds each query's nearest points, among those around its centre.

The counts split points and centres into B frames, which may be empty. A centre's candidates are the
first `max_candidates` points of its frame, in input order, that pass VectorPool's test of a cube or
a ball. Each of its G queries takes the `k` candidates with the least `(dx*dx + dy*dy) + dz*dz`, the
nearest first and the lowest index on a tie. As in StackKnn, indices are local to the frame, and a
distance that is not finite never counts. Places left over hold index 0 and infinity, and a row with
no neighbour starts with -1.""",
    inputs=(
        *STACK_KNN.inputs,
        TensorSpec("query_xyz", FLOATS, ("M", "G", 3), "Each centre's queries.", position=True),
    ),
    outputs=(
        TensorSpec("idx", I32, ("M", "G", "k"), "The nearest candidates."),
        TensorSpec("dist2", F32, ("M", "G", "k"), "Their squared distances."),
    ),
    attributes=(
        positive("k", "Points to find. The kernel is made for a few."),
        MAX_DISTANCE,
        BALL,
        positive(
            "max_candidates", "The most candidates of a centre. The first in input order count."
        ),
    ),
    checks=STACK_KNN.checks,
    upstream="""The schema is ours, after OpenPCDet's `three_nn_for_vector_pool_by_two_step`. That
has at most 1000 candidates, counts through all frames, returns the square root, and repeats the
nearest in places left over.""",
    since=3,
)
