from __future__ import annotations

import math

from onnx_bev._opdef import BOOL, F32, I32, INT, INT_LIST, Attribute, Operator, Sizes, TensorSpec
from onnx_bev._ops.common.neighbourhoods.spec import BALL, MAX_DISTANCE
from onnx_bev._ops.stack_ball_query.spec import STACK_BALL_QUERY


def _rule(sizes: Sizes) -> None:
    grid = sizes["grid"]
    if grid is None:
        return
    if len(grid) != 3:
        sizes.problems.append(f"attribute 'grid' is {list(grid)}, expected x, y and z")
    sizes["G"] = math.prod(grid)


VECTOR_POOL = Operator(
    "VectorPool",
    __package__,
    """Averages the points around each centre, in the cells of a small grid.

The counts split points and centres into B frames, which may be empty. Each centre visits the points
of its frame in input order. With r for `max_distance` and `o = point - centre`, a candidate has
`|o| <= r` on every axis, or with `ball`, `(ox*ox + oy*oy) + oz*oz <= r*r`. NaN and infinite
coordinates are never candidates.

A candidate's cell is `floor((o + r) / (2*r / grid))`, flattened with x slowest into G cells. Only
that flat number is clamped, so a point exactly on a far face can spill into another cell. With
`first`, a cell accepts only its first candidate. A centre stops after accepting `sample_num`.
Results are means over each cell's accepted points, and zero in an empty cell.""",
    inputs=(
        *STACK_BALL_QUERY.inputs,
        TensorSpec("features", F32, ("N", "C"), "One row for each point."),
    ),
    outputs=(
        TensorSpec("pooled", F32, ("M", "G", "C"), "The mean features."),
        TensorSpec("offsets", F32, ("M", "G", 3), "The mean of `o`."),
        TensorSpec("counts", I32, ("M", "G"), "The points that each cell accepted."),
    ),
    attributes=(
        Attribute("grid", INT_LIST, "Cells along x, y and z: G in all, with x slowest.", low=1),
        MAX_DISTANCE,
        BALL,
        Attribute(
            "sample_num",
            INT,
            "The most points that a centre accepts; 0 for no limit.",
            low=0,
            required=False,
            default=0,
        ),
        Attribute(
            "first", BOOL, "Whether a cell accepts only its first point.", required=False, default=0
        ),
    ),
    rule=_rule,
    checks=STACK_BALL_QUERY.checks,
    upstream="""The schema is ours, after OpenPCDet's `vector_pool_with_voxel_query_op`. That also
reduces the channels, which standard nodes do here, and takes a NaN point for a candidate.""",
    since=3,
)
