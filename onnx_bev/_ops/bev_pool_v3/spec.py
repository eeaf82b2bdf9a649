from __future__ import annotations

from onnx_bev._opdef import BOOL, F32, I32, Attribute, Operator, Sizes, TensorSpec, positive
from onnx_bev._opdef.checks import indexes
from onnx_bev._opdef.shapes import known, product

GRID = ("b", "d", "h", "w", "c")
_DEPTH_INPUTS = ("depth", "ranks_depth", "ranks_feat")


def pooling_rule(sizes: Sizes) -> None:
    """The three optional inputs come together, and without them `feat` has a row for each rank."""
    given = [name for name in _DEPTH_INPUTS if name in sizes.inputs]
    absent = [name for name in _DEPTH_INPUTS if name in sizes.absent]
    with_depth = sizes["with_depth"]
    if given and absent:
        sizes.problems.append(
            f"input {absent[0]!r} is missing: 'depth', 'ranks_depth' and 'ranks_feat' come together"
        )
    elif with_depth == 0 and given:
        sizes.problems.append("attribute 'with_depth' is 0, but input 'depth' is given")
    elif with_depth == 1 and absent:
        sizes.problems.append("attribute 'with_depth' is 1, but input 'depth' is omitted")

    feat = sizes.inputs.get("feat")
    rows = sizes["rows"] = product(feat[:-1]) if feat else None
    without_depth = not given and (absent or with_depth == 0)
    if without_depth and known(rows, sizes["P"]) and rows != sizes["P"]:
        sizes.problems.append(
            f"input 'feat' has {rows} rows, "
            f"but without depth it needs one for each of {sizes['P']} ranks"
        )


BEV_POOL_V3 = Operator(
    "BEVPoolV3",
    __package__,
    """Sums camera features into a bird's-eye grid.

The ranks are lists of indices, with an entry for each of P points to sum.
Read `depth` as flat, `feat` as `[-1, c]` and `out` as `[b*d*h*w, c]`, starting from zero. With
depth, `out[ranks_bev[i]] += depth[ranks_depth[i]] * feat[ranks_feat[i]]`. Without it, all three
optional inputs are omitted, `feat` has P rows, and `out[ranks_bev[i]] += feat[i]`: BEVFusion's
pooling and PointPillars' scatter. Ranks come in any order and may repeat. Each cell is summed
in float32, in input order.""",
    inputs=(
        TensorSpec(
            "depth",
            F32,
            None,
            "Depth weights of any shape, usually `[B, N, D, H, W]`.",
            optional=True,
        ),
        TensorSpec("feat", F32, ("...", "c"), "Features, usually `[B, N, H, W, c]`."),
        TensorSpec(
            "ranks_depth",
            I32,
            ("P",),
            "Each point's element of the flattened `depth`.",
            optional=True,
        ),
        TensorSpec("ranks_feat", I32, ("P",), "Each point's row of `feat`.", optional=True),
        TensorSpec("ranks_bev", I32, ("P",), "Each point's cell of the flattened grid."),
    ),
    outputs=(TensorSpec("out", F32, GRID, "The grid."),),
    attributes=(
        Attribute("with_depth", BOOL, "Must agree with whether `depth` is given.", required=False),
        positive("b", "Batch size."),
        positive("d", "Cells along z."),
        positive("h", "Rows of the grid."),
        positive("w", "Columns of the grid."),
        positive("c", "Channels."),
    ),
    rule=pooling_rule,
    checks=(
        indexes("ranks_depth", lambda sizes: product(sizes.inputs["depth"]), "elements of 'depth'"),
        indexes("ranks_feat", lambda sizes: sizes["rows"], "rows of 'feat'"),
        indexes("ranks_bev", lambda sizes: product(sizes.fill(GRID[:4])), "cells of the grid"),
    ),
    upstream="""Ascend DrivingSDK's `BEVPoolV3`; NVIDIA and a FlashOCC fork use the name for
other operators. Any channel count works here, while the NPU needs a multiple of 8 up to 360.""",
)
