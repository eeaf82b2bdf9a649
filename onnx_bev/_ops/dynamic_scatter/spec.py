from __future__ import annotations

from onnx_bev._opdef import FLOATS, I32, STRING, Attribute, Operator, Sizes, TensorSpec
from onnx_bev._opdef.shapes import known

MOST_COORDINATES = 16


def _rule(sizes: Sizes) -> None:
    if known(sizes["K"]) and not 1 <= sizes["K"] <= MOST_COORDINATES:
        sizes.problems.append(
            f"input 'coors' has {sizes['K']} columns, expected from 1 to {MOST_COORDINATES}"
        )


DYNAMIC_SCATTER = Operator(
    "DynamicScatter",
    __package__,
    """Reduces the features of the points that share a voxel.

A point with a negative coordinate is dropped. The voxels are the distinct rows of `coors` that are
left, sorted with the first column slowest. Sums are taken in float32, in the order of the points.
A maximum can be negative. It ignores NaN, and is minus infinity where there is nothing else.""",
    inputs=(
        TensorSpec("feats", FLOATS, ("N", "C"), "Each point's features."),
        TensorSpec(
            "coors",
            I32,
            ("N", "K"),
            f"Each point's voxel, such as frame, z, y, x (1 <= K <= {MOST_COORDINATES}). "
            "A point with a negative coordinate is dropped.",
        ),
    ),
    outputs=(
        TensorSpec("voxel_feats", FLOATS, ("V", "C"), "Each voxel's features."),
        TensorSpec("voxel_coors", I32, ("V", "K"), "Each voxel's coordinates."),
        TensorSpec("point2voxel_map", I32, ("N",), "Each point's voxel, or -1 if it is dropped."),
        TensorSpec("voxel_points_count", I32, ("V",), "The points in each voxel."),
    ),
    attributes=(
        Attribute(
            "reduce_type",
            STRING,
            "How a voxel's points are combined.",
            required=False,
            default="max",
            choices=("sum", "mean", "max"),
        ),
    ),
    rule=_rule,
    data_sizes=("V",),
    upstream="""MMCV's `dynamic_point_to_voxel_forward`, under the name of DrivingSDK's operator.
That one is given the points already grouped, as `prefix_sum_point_per_voxel` and `argsort_coor`,
and returns `compare_mask` for its gradient. Ours takes `coors` and groups the points itself, so its
last three outputs are MMCV's.""",
    since=3,
)
