from __future__ import annotations

from onnx_bev._opdef import (
    F32,
    FLOAT,
    I32,
    INT_LIST,
    Array,
    Attribute,
    Check,
    Operator,
    Sizes,
    TensorSpec,
    positive,
)
from onnx_bev._opdef.checks import first
from onnx_bev._opdef.shapes import known


def _rule(sizes: Sizes) -> None:
    ranges = sizes["max_range"]
    if ranges is not None and len(ranges) != 3:
        sizes.problems.append(f"attribute 'max_range' is {list(ranges)}, expected z, y and x")


def _check_batches(sizes: Sizes, coords: Array) -> str | None:
    frames, batches = sizes["B"], coords[:, :1]
    wrong = (batches < 0) | (batches >= frames) if known(frames) else batches < 0
    if not wrong.any():
        return None
    return f"{first('center_coords', batches, wrong)}, which is no frame of 'point_indices'"


def _check_rows(sizes: Sizes, table: Array) -> str | None:
    rows = sizes["N"]
    if not known(rows) or table.max(initial=-1) < rows:
        return None
    return f"{first('point_indices', table, table >= rows)}, outside the {rows} rows of 'xyz'"


VOXEL_QUERY = Operator(
    "VoxelQuery",
    __package__,
    """Finds the first voxels within a radius of each centre, among the cells around it.

Each centre visits the cells within `max_range` of its own, z slowest and x fastest, and skips those
off the grid. Its own cell may be off the grid too. It takes the first `sample_num` rows of `xyz`
with `(dx*dx + dy*dy) + dz*dz <= max_radius*max_radius`. Unlike in StackBallQuery, the radius is
inclusive and indices count through all frames. The rest of a row repeats its first hit, and a ball
with no hit is `[-1, 0, 0, ...]`. NaN and infinite coordinates never hit.""",
    inputs=(
        TensorSpec("xyz", F32, ("N", 3), "The position of each voxel.", position=True),
        TensorSpec("center_xyz", F32, ("M", 3), "Centres.", position=True),
        TensorSpec("center_coords", I32, ("M", 4), "Each centre's frame, and its cell as z, y, x."),
        TensorSpec(
            "point_indices",
            I32,
            ("B", "Z", "Y", "X"),
            "Each cell's row of `xyz`; negative if it is empty.",
        ),
    ),
    outputs=(TensorSpec("idx", I32, ("M", "sample_num"), "The voxels of each ball."),),
    attributes=(
        Attribute("max_range", INT_LIST, "Cells to visit on each side, along z, y and x.", low=0),
        Attribute(
            "max_radius", FLOAT, "Radius of the balls, which is inclusive.", low=0, high=1e18
        ),
        positive("sample_num", "Voxels per ball."),
    ),
    rule=_rule,
    checks=(Check(("center_coords",), _check_batches), Check(("point_indices",), _check_rows)),
    upstream="""The schema is ours, after OpenPCDet's `voxel_query`, which returns zeros and a mask
for an empty ball, and counts a NaN distance as a hit.""",
    since=3,
)
