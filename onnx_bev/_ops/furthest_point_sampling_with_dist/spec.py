from __future__ import annotations

import dataclasses

from onnx_bev._opdef import F32, Operator, TensorSpec
from onnx_bev._ops.furthest_point_sampling.spec import FURTHEST_POINT_SAMPLING as _BY_POSITION

FURTHEST_POINT_SAMPLING_WITH_DIST = Operator(
    "FurthestPointSamplingWithDist",
    __package__,
    """Picks points that are far apart, by a table of their distances.

Starts at point 0, then repeatedly takes the point whose least distance to those taken is greatest;
the lowest index wins a tie. The distances to a point that was taken are read from its row. They may
be negative or infinite, and NaN is passed over. `num_points` may exceed N. N = 0, and a negative or
NaN starting distance, are errors.""",
    inputs=(
        TensorSpec(
            "points_dist",
            F32,
            ("B", "N", "N"),
            "Row i has the distances to point i. NaN is passed over.",
            position=True,
        ),
        dataclasses.replace(
            _BY_POSITION.inputs[1], types=F32, doc="Starting distances; 1e10 if omitted."
        ),
    ),
    outputs=_BY_POSITION.outputs,
    attributes=_BY_POSITION.attributes,
    rule=lambda sizes: sizes.at_least("points_dist", "N", 1, "there is no point to start from"),
    checks=tuple(check for check in _BY_POSITION.checks if check.inputs == ("nearest_temp",)),
    upstream="""Ascend's `FurthestPointSamplingWithDist`, and MMCV's
`furthest_point_sample_with_dist`. MMCV's GPU kernel breaks a tie by thread, not by index.""",
    since=3,
)
