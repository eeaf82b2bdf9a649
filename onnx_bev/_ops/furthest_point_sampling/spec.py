from __future__ import annotations

from onnx_bev._opdef import FLOATS, I32, Array, Check, Operator, Sizes, TensorSpec, Types, positive
from onnx_bev._opdef.checks import finite, first


def _check_distances(sizes: Sizes, distances: Array) -> str | None:
    good = distances >= 0
    if good.all():
        return None
    return f"{first('nearest_temp', distances, ~good)}, which is no squared distance"


FURTHEST_POINT_SAMPLING = Operator(
    "FurthestPointSampling",
    __package__,
    """Picks points that are far apart.

Starts at point 0, then repeatedly takes the point whose least squared distance to those taken,
`(dx*dx + dy*dy) + dz*dz`, is greatest; the lowest index wins a tie. `num_points` may exceed N.
N = 0, a coordinate that is not finite, and a negative or NaN starting distance are errors.""",
    inputs=(
        TensorSpec(
            "point_xyz",
            FLOATS,
            ("B", 3, "N"),
            "Points, one in each column.",
            hint="each point is a column, so transpose them",
            position=True,
        ),
        TensorSpec(
            "nearest_temp",
            Types("D", FLOATS.dtypes),
            ("B", "N"),
            "Starting squared distances; 1e10 if omitted.",
            optional=True,
            position=True,
        ),
    ),
    outputs=(TensorSpec("index", I32, ("B", "num_points"), "The points taken, in order."),),
    attributes=(positive("num_points", "Points to take. It may exceed N."),),
    rule=lambda sizes: sizes.at_least("point_xyz", "N", 1, "there is no point to start from"),
    checks=(finite("point_xyz"), Check(("nearest_temp",), _check_distances)),
    upstream="""Ascend's `FurthestPointSampling`, which requires `nearest_temp`. float16 is
widened to float32 here.""",
)
