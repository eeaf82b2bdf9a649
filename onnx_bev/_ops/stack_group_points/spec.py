from __future__ import annotations

import numpy as np

from onnx_bev._opdef import COUNTS, FLOATS, Array, Check, Operator, Sizes, TensorSpec, Types
from onnx_bev._opdef.checks import counts, first


def _check_indices(
    sizes: Sizes, feature_counts: Array, indices: Array, index_counts: Array
) -> str | None:
    limits = np.repeat(feature_counts, index_counts)[:, None]
    wrong = ((indices < 0) | (indices >= limits)) & (indices[:, :1] != -1)
    if not wrong.any():
        return None
    rows = limits[wrong.any(axis=1).argmax(), 0]
    return f"{first('indices', indices, wrong)}, outside the {rows} rows of its frame"


STACK_GROUP_POINTS = Operator(
    "StackGroupPoints",
    __package__,
    """Gathers the features of each ball's points.

`y[m, :, s]` is row `indices[m, s]` of the frame that m belongs to. A row of `indices` that
starts with -1 is an empty ball and gives zeros, so StackBallQuery's output can be used as it
is.""",
    inputs=(
        TensorSpec("features", FLOATS, ("N", "C"), "One row for each point."),
        TensorSpec("features_batch_cnt", COUNTS, ("B",), "Points in each frame; they add up to N."),
        TensorSpec(
            "indices",
            Types("J", COUNTS.dtypes),
            ("M", "S"),
            "Rows, local to the frame, as a ball query gives them.",
        ),
        TensorSpec("indices_batch_cnt", COUNTS, ("B",), "Balls in each frame; they add up to M."),
    ),
    outputs=(TensorSpec("y", FLOATS, ("M", "C", "S"), "The grouped features."),),
    checks=(
        counts("features_batch_cnt", "N", "rows of 'features'"),
        counts("indices_batch_cnt", "M", "rows of 'indices'"),
        Check(("features_batch_cnt", "indices", "indices_batch_cnt"), _check_indices),
    ),
    upstream="""Ascend's and MMCV's stacked grouping. Zeros for an empty ball are ours, after
OpenPCDet's grouping.""",
)
