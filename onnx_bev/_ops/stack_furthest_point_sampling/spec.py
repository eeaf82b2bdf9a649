from __future__ import annotations

from onnx_bev._opdef import COUNTS, I32, MAX_ELEMENTS, Array, Check, Operator, Sizes, TensorSpec
from onnx_bev._opdef.checks import counts, finite, first
from onnx_bev._ops.stack_ball_query.spec import STACK_BALL_QUERY

_XYZ, _, _XYZ_BATCH_CNT, _ = STACK_BALL_QUERY.inputs


def _check_samples(sizes: Sizes, point_counts: Array, sample_counts: Array) -> str | None:
    name = "sample_batch_cnt"
    if (negative := sample_counts < 0).any():
        return f"{first(name, sample_counts, negative)}, but a count cannot be negative"
    if (impossible := (sample_counts > 0) & (point_counts == 0)).any():
        return f"{first(name, sample_counts, impossible)}, but that frame has no points"
    if (total := sum(sample_counts.tolist())) > MAX_ELEMENTS:  # Python's sum cannot overflow
        return f"input {name!r} adds up to {total}, so the output exceeds 2^31 elements"
    return None


STACK_FURTHEST_POINT_SAMPLING = Operator(
    "StackFurthestPointSampling",
    __package__,
    """Picks points that are far apart, in frames of different sizes.

It is FurthestPointSampling on each frame, with that frame's own number of samples. Indices count
through all frames. Once a frame's points run out, its first is repeated. A frame may have no
samples. Sampling an empty frame, and a coordinate that is not finite, are errors.""",
    inputs=(
        _XYZ,
        _XYZ_BATCH_CNT,
        TensorSpec("sample_batch_cnt", COUNTS, ("B",), "Points to take from each frame, S in all."),
    ),
    outputs=(TensorSpec("index", I32, ("S",), "The points taken, frame by frame and in order."),),
    data_sizes=("S",),
    checks=(
        counts("xyz_batch_cnt", "N", "points"),
        Check(("xyz_batch_cnt", "sample_batch_cnt"), _check_samples),
        finite("xyz"),
    ),
    upstream="""The schema is ours, after OpenPCDet's `stack_farthest_point_sample`. That breaks
ties by GPU thread, where we take the lowest index.""",
    since=3,
)
