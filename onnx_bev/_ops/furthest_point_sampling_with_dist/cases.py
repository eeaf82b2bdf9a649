import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {"points_dist": np.array([[[0, 2, 5, 3], [9, 0, 9, 9], [9, 4, 0, 1], [9, 9, 9, 0]]], "f4")},
    {"num_points": 5},
    {"index": [[0, 2, 1, 3, 0]]},
)
_TABLES = _SMALL.but("batch", points_dist=_rng.random((3, 70, 70), "f4"), num_points=20)

CASES = (
    _SMALL,
    _TABLES,
    _TABLES.but("starting_distances", nearest_temp=_rng.random((3, 70), "f4") / 4),
    _TABLES.but("negative_with_ties", points_dist=_rng.integers(-9, 2, (2, 40, 40)).tolist()),
    _SMALL.but("not_finite", points_dist=[[[0, 5, np.nan], [1, 0, 1], [-np.inf, np.inf, 0]]]),
    _SMALL.but("no_items", points_dist=np.zeros((0, 4, 4), "f4")),
    _SMALL.but("no_points", "no point to start from", points_dist=np.zeros((1, 0, 0), "f4")),
    _SMALL.but("not_square", "expected [B, N, N]", points_dist=np.zeros((1, 4, 3), "f4")),
    _SMALL.but(
        "negative_start",
        "'nearest_temp' has -1.0 at [0, 2]",
        nearest_temp=np.array([[1, 1, -1, 1]], "f4"),
    ),
)
