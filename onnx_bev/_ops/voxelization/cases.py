import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "points": np.array([[1.5, 0, 0], [0.5, 1, 0], [2, 0, 0], [1.25, 0, 0], [1, 0, 0]], "f4"),
        "voxel_size": np.array([1, 1, 1], "f4"),
        "coors_range": np.array([0, 0, 0, 2, 2, 1], "f4"),
    },
    {"max_points": 2, "max_voxels": 3},
    {
        "voxels": [[[1.5, 0, 0], [1.25, 0, 0]], [[0.5, 1, 0], [0, 0, 0]], [[0, 0, 0], [0, 0, 0]]],
        "coors": [[0, 0, 1], [0, 1, 0], [0, 0, 0]],
        "num_points_per_voxel": [2, 1, 0],
        "voxel_num": [2],
    },
)
_CLOUD = _SMALL.but(
    "cloud",
    points=_rng.uniform(-0.2, 2.2, (900, 5)).astype("f4"),
    voxel_size=[0.3, 0.15, 0.5],
    max_voxels=300,
)

CASES = (
    _SMALL,
    _CLOUD,
    _CLOUD.but("over_budget", max_voxels=20, deterministic=0),
    _CLOUD.but("vast_grid", voxel_size=[1e-8] * 3),
    Case("defaults", _SMALL.inputs),
    _SMALL.but("not_finite", points=[[np.nan, 0, 0], [0, np.inf, 0], [0, 0, -1e30], [0, 0, 0]]),
    _SMALL.but("no_points", points=np.zeros((0, 4), "f4")),
    _SMALL.but("flat_voxel", "'voxel_size' has 0.0 at [2]", voxel_size=[1, 1, 0]),
    _SMALL.but("range_backwards", "each axis needs from 1 to", coors_range=[2, 0, 0, 0, 2, 1]),
    _SMALL.but(
        "range_not_finite", "'coors_range' has nan at [0]", coors_range=[np.nan, 0, 0, 2, 2, 1]
    ),
    _SMALL.but("two_columns", "C = 2 must be at least 3", points=[[0, 0]]),
)
