import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "gt_boxes": np.array(
            [[2.5, 20], [1.25, 1], [0.5, 0], [10, 1], [10, 1], [2, 1], [0, 0]], "f4"
        )
    },
    {
        "feature_map_stride": 1,
        "gaussian_overlap": 0.1,
        "min_radius": 2,
        "num_max_objs": 3,
        "voxel_size_x": 1.0,
        "voxel_size_y": 1.0,
        "pc_range_x": 0.0,
        "pc_range_y": 0.0,
        "feature_map_size_x": 8,
        "feature_map_size_y": 4,
        "norm_bbox": 0,
        "flip_angle": 0,
    },
    {
        "center_int": [[2, 20], [1, 1]],
        "radius": [4, 2],
        "mask": [1, 0, 0],
        "ind": [10, 0, 0],
        "ret_boxes": [[value, 0, 0] for value in (0.5, 0.25, 0.5, 10, 10, 2, 0, 1)],
    },
)
_BOXES = _rng.uniform(-1, 8, (9, 60)).astype("f4")
_BOXES[5] = abs(_BOXES[5])
_WILD = np.where(
    _rng.random((9, 60)) < 0.1, _rng.choice([np.nan, np.inf, -np.inf, 1e30, 0], (9, 60)), _BOXES
)
_FINE = _SMALL.but(
    "fine",
    gt_boxes=_BOXES,
    num_max_objs=80,
    feature_map_stride=4,
    voxel_size_x=0.075,
    voxel_size_y=0.1,
)
_FINE = _FINE.but(
    "with_velocity", feature_map_size_x=25, feature_map_size_y=18, norm_bbox=1, pc_range_x=-0.3
)

CASES = (
    _SMALL,
    _FINE,
    _FINE.but("more_than_max_objs", num_max_objs=7, flip_angle=1),
    _FINE.but("not_finite_and_huge", gt_boxes=_WILD.astype("f4")),
    _SMALL.but("no_boxes", gt_boxes=np.zeros((7, 0), "f4")),
    _SMALL.but(
        "transposed",
        "K = 2 must be at least 7: each box is a column",
        gt_boxes=np.zeros((2, 7), "f4"),
    ),
)
