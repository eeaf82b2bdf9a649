import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "xyz": np.array([[3, 1, -1, 9], [0, 0, 0, 0], [0, 0, 0, 0]], "f4"),
        "center_xyz": np.zeros((2, 3), "f4"),
        "xyz_batch_cnt": np.array([3, 1], "i4"),
        "center_xyz_batch_cnt": np.array([1, 1], "i4"),
    },
    {"k": 2},
    {"idx": [[1, 2], [0, 0]], "dist2": [[1, 1], [81, np.inf]]},
)
_CLOUDS = _SMALL.but(
    "clouds",
    xyz=_rng.standard_normal((3, 900), "f4"),
    center_xyz=_rng.standard_normal((70, 3), "f4"),
    xyz_batch_cnt=[600, 300],
    center_xyz_batch_cnt=[30, 40],
    k=16,
)

CASES = (
    _SMALL,
    _CLOUDS,
    _CLOUDS.but(
        "ties_in_float16",
        xyz=_rng.integers(3, size=(3, 900)).astype("f2"),
        center_xyz=_rng.integers(3, size=(70, 3)).astype("f2"),
    ),
    _SMALL.but("item_without_points", xyz_batch_cnt=[4, 0]),
    _SMALL.but("not_finite", xyz=[[np.nan, np.inf, 1e30, 1], [0] * 4, [0] * 4]),
    _SMALL.but("centre_not_finite", center_xyz=[[np.nan, 0, 0], [0, -np.inf, 0]]),
    _SMALL.but("no_centres", center_xyz=np.zeros((0, 3), "f4"), center_xyz_batch_cnt=[0, 0]),
    _SMALL.but("wrong_counts", "adds up to 5, but there are 4 points", xyz_batch_cnt=[3, 2]),
    _SMALL.but("transposed", "each point is a column", xyz=np.zeros((4, 3), "f4")),
)
