import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {"point_xyz": np.array([[[0, 1, 4, -4], [0, 0, 0, 0], [0, 0, 0, 0]]], "f4")},
    {"num_points": 5},
    {"index": [[0, 2, 3, 1, 0]]},
)
_CLOUDS = _SMALL.but("batch", point_xyz=_rng.standard_normal((3, 3, 1000), "f4"), num_points=90)

CASES = (
    _SMALL,
    _CLOUDS,
    _CLOUDS.but("starting_distances", nearest_temp=_rng.random((3, 1000), "f4")),
    _CLOUDS.but("ties_in_float16", point_xyz=_rng.integers(4, size=(2, 3, 700)).astype("f2")),
    _SMALL.but("beyond_the_starting_distance", point_xyz=[[[0, 2e5, 1e30, 1], [0] * 4, [0] * 4]]),
    _SMALL.but("no_items", point_xyz=np.zeros((0, 3, 4), "f4")),
    _SMALL.but("no_points", "no point to start from", point_xyz=np.zeros((1, 3, 0), "f4")),
    _SMALL.but("transposed", "each point is a column", point_xyz=np.zeros((1, 4, 3), "f4")),
    _SMALL.but("not_finite", "'point_xyz' has inf at [0, 1, 0]", point_xyz=[[[0], [np.inf], [0]]]),
    _SMALL.but(
        "negative_distance",
        "'nearest_temp' has -1.0 at [0, 2]",
        nearest_temp=np.array([[1, 1, -1, 1]], "f4"),
    ),
)
