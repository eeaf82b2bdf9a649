from __future__ import annotations

import numpy as np

from onnx_bev._opdef import (
    BOOL,
    F32,
    I32,
    Array,
    Attribute,
    Check,
    Operator,
    Sizes,
    TensorSpec,
    positive,
)
from onnx_bev._opdef.checks import finite, first


def _check_grid(sizes: Sizes, voxel_size: Array, coors_range: Array) -> str | None:
    if (voxel_size <= 0).any():
        return f"{first('voxel_size', voxel_size, voxel_size <= 0)}, but must be above 0"
    with np.errstate(all="ignore"):
        grid = np.rint((coors_range[3:] - coors_range[:3]) / voxel_size)
    if ((grid >= 1) & (grid < 2**31)).all():
        return None
    return (
        f"inputs 'coors_range' {coors_range} and 'voxel_size' {voxel_size} give a grid of {grid}, "
        "but each axis needs from 1 to 2^31 - 1 cells"
    )


VOXELIZATION = Operator(
    "Voxelization",
    __package__,
    """Groups points into voxels or pillars.

The grid has `round((greatest - least) / voxel_size)` cells on each axis, halves rounding to
even, and a point's cell is `floor((p - least) / voxel_size)`. Points off the grid, or with a
coordinate that is not finite, are dropped. Voxels are numbered by first appearance. Once there
are `max_voxels`, points of new voxels are dropped while the old ones keep filling. Each voxel
keeps its first `max_points` points. Outputs are zero past `voxel_num`.""",
    inputs=(
        TensorSpec(
            "points", F32, ("N", "C"), "x, y, z, then any features (C >= 3).", position=True
        ),
        TensorSpec("voxel_size", F32, (3,), "Along x, y and z.", position=True),
        TensorSpec("coors_range", F32, (6,), "Least x, y and z, then greatest.", position=True),
    ),
    outputs=(
        TensorSpec(
            "voxels",
            F32,
            ("max_voxels", "max_points", "C"),
            "Each voxel's points, padded with zeros.",
            used_rows="voxel_num",
        ),
        TensorSpec(
            "coors", I32, ("max_voxels", 3), "Each voxel's cell, as z, y, x.", used_rows="voxel_num"
        ),
        TensorSpec(
            "num_points_per_voxel",
            I32,
            ("max_voxels",),
            "Points kept in each voxel.",
            used_rows="voxel_num",
        ),
        TensorSpec("voxel_num", I32, (1,), "Voxels found."),
    ),
    attributes=(
        positive("max_points", "Points kept in a voxel.", default=35),
        positive("max_voxels", "Voxels kept.", default=20000),
        Attribute(
            "deterministic", BOOL, "No effect: the result always is.", required=False, default=1
        ),
    ),
    rule=lambda sizes: sizes.at_least("points", "C", 3),
    checks=(
        finite("voxel_size"),
        finite("coors_range"),
        Check(("voxel_size", "coors_range"), _check_grid),
    ),
    upstream="""Hard voxelisation, as in MMCV and MMDetection3D. They round a half up, and so do our
NumPy and PyTorch functions, which widen such a range for the node. Memory follows the points, not
the grid. Dynamic voxelisation, which MMCV selects with -1, needs no operator:
`onnx_bev.torch.voxelization` exports it as standard nodes.""",
)
