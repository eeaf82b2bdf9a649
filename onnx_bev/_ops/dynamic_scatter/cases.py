import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)
_LARGEST = 2**31 - 1

_SMALL = Case(
    "small",
    {
        "feats": np.array([[1, -2], [3, -4], [9, 9], [5, -6]], "f4"),
        "coors": np.array([[1, 0], [0, 2], [0, -1], [1, 0]], "i4"),
    },
    {"reduce_type": "max"},
    {
        "voxel_feats": [[3, -4], [5, -2]],
        "voxel_coors": [[0, 2], [1, 0]],
        "point2voxel_map": [1, 0, -1, 1],
        "voxel_points_count": [1, 2],
    },
)
_CLOUD = _SMALL.but(
    "cloud",
    feats=_rng.standard_normal((500, 21), "f4"),
    coors=_rng.integers(-1, 4, (500, 4), "i4"),
)
_NOT_FINITE = _SMALL.but("not_finite", feats=[[1, np.nan], [np.nan, np.inf], [0, 0], [np.nan, 2]])

CASES = (
    _SMALL,
    _CLOUD,
    _CLOUD.but("mean", reduce_type="mean"),
    _CLOUD.but("sum_of_float16", reduce_type="sum", feats=_CLOUD.inputs["feats"].astype("f2")),
    Case("defaults", _SMALL.inputs),
    _CLOUD.but("vast_grid", coors=_rng.choice([0, _LARGEST - 1, _LARGEST], (500, 5)).astype("i4")),
    _NOT_FINITE,
    _NOT_FINITE.but("not_finite_mean", reduce_type="mean"),
    _SMALL.but("all_dropped", coors=[[-1, 0]] * 4),
    _SMALL.but("no_points", feats=np.zeros((0, 2), "f4"), coors=np.zeros((0, 3), "i4")),
    _SMALL.but("no_channels", feats=np.zeros((4, 0), "f4")),
    _SMALL.but("no_coordinates", "'coors' has 0 columns", coors=np.zeros((4, 0), "i4")),
    _SMALL.but("too_few_rows", "with N = 4", coors=[[0, 0]]),
    _SMALL.but("unknown_reduction", "'reduce_type' is 'min'", reduce_type="min"),
)
