from __future__ import annotations

from onnx_bev._opdef import (
    BOOL,
    F32,
    FLOAT,
    I32,
    INT,
    MAX_ELEMENTS,
    U8,
    Attribute,
    Operator,
    Sizes,
    TensorSpec,
    positive,
)
from onnx_bev._opdef.shapes import least, plus, product

MAP_SIZE = (
    positive("feature_map_size_x", "Columns of the map."),
    positive("feature_map_size_y", "Rows of the map."),
)


def _rule(sizes: Sizes) -> None:
    sizes.at_least("gt_boxes", "K", 7, "each box is a column")
    sizes["n"] = least(sizes["N"], sizes["num_max_objs"])
    sizes["K+1"] = plus(sizes["K"], 1)
    if (product(sizes.fill(("feature_map_size_x", "feature_map_size_y"))) or 0) > MAX_ELEMENTS:
        sizes.problems.append(
            "the feature map exceeds 2^31 cells, so output 'ind' cannot number them"
        )


GAUSSIAN = Operator(
    "Gaussian",
    __package__,
    """Encodes ground-truth boxes as CenterPoint targets.

Only the first `n = min(N, num_max_objs)` boxes count. With `o = gaussian_overlap`:

- A centre lies at `cx = (x - pc_range_x) / voxel_size_x / feature_map_stride`, and `cy`
  likewise. `center_int` truncates both toward zero, so -0.4 is cell 0.
- A box spans `u = dx / voxel_size_x / feature_map_stride` cells, and `v` likewise. Take
  `(b + sqrt(b*b - 4*a*c)) / 2` for `(a, b, c)` equal to `(1, u+v, u*v*(1-o)/(1+o))`,
  `(4, 2*(u+v), u*v*(1-o))` and `(4*o, -2*o*(u+v), u*v*(o-1))`. `radius` is the least of the
  three, truncated, and at least `min_radius`. The divisor is 2, not `2*a`: trained models
  depend on it.
- A box is valid if `u > 0`, `v > 0` and `center_int` is on the map. Its column of `ret_boxes`
  then holds the centre's offsets within its cell, z, the three sizes, the yaw's sine and
  cosine, and the extras.
- Invalid boxes and the padding have zeros in `mask`, `ind` and `ret_boxes`. `center_int` and
  `radius` are given for invalid boxes too.""",
    inputs=(
        TensorSpec(
            "gt_boxes",
            F32,
            ("K", "N"),
            "One box in each column: x, y, z, dx, dy, dz, yaw, then extras (K >= 7).",
            position=True,
        ),
    ),
    outputs=(
        TensorSpec("center_int", I32, (2, "n"), "Each centre's cell, as x then y."),
        TensorSpec("radius", I32, ("n",), "Each box's radius in cells."),
        TensorSpec("mask", U8, ("num_max_objs",), "1 for a valid box."),
        TensorSpec(
            "ind", I32, ("num_max_objs",), "`y * feature_map_size_x + x` of the centre's cell."
        ),
        TensorSpec("ret_boxes", F32, ("K+1", "num_max_objs"), "Regression targets."),
    ),
    attributes=(
        positive("feature_map_stride", "Voxels per cell of the map."),
        Attribute(
            "gaussian_overlap",
            FLOAT,
            "Overlap that sets the radius, between 0 and 1.",
            low=0,
            high=1,
            exclusive=True,
        ),
        Attribute("min_radius", INT, "Least radius, in cells.", low=0),
        positive("num_max_objs", "Boxes to keep, and the padded length."),
        Attribute("voxel_size_x", FLOAT, "Voxel size along x.", low=0, exclusive=True),
        Attribute("voxel_size_y", FLOAT, "Voxel size along y.", low=0, exclusive=True),
        Attribute("pc_range_x", FLOAT, "Least x of the map."),
        Attribute("pc_range_y", FLOAT, "Least y of the map."),
        *MAP_SIZE,
        Attribute("norm_bbox", BOOL, "Store the logarithms of the sizes."),
        Attribute("flip_angle", BOOL, "Store the cosine before the sine."),
    ),
    rule=_rule,
    upstream="""Ascend DrivingSDK's `Gaussian`. Here a centre that is not finite or does not fit
int32 becomes 0, such a radius becomes `min_radius`, and the box is invalid. DrivingSDK's shape
function gives `ret_boxes` as `[n, K+1]`; we follow its kernel.""",
)
