import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "xyz": np.array([[0, 1, 4, 7, 8], [0] * 5, [0] * 5], "f4"),
        "xyz_batch_cnt": np.array([3, 2], "i4"),
        "sample_batch_cnt": np.array([2, 3], "i4"),
    },
    {},
    {"index": [0, 2, 3, 4, 3]},
)
_CLOUDS = _SMALL.but(
    "frames_without_samples_or_points",
    xyz=_rng.standard_normal((3, 1000), "f4"),
    xyz_batch_cnt=[0, 600, 99, 1, 300, 0],
    sample_batch_cnt=[0, 50, 0, 2, 31, 0],
)

CASES = (
    _SMALL,
    _CLOUDS,
    _SMALL.but(
        "ties_in_float16_int64",
        xyz=_rng.integers(4, size=(3, 500)).astype("f2"),
        xyz_batch_cnt=np.array([200, 300], "i8"),
        sample_batch_cnt=np.array([70, 9], "i8"),
    ),
    _SMALL.but("no_samples", sample_batch_cnt=[0, 0]),
    _SMALL.but("no_frames", xyz=np.zeros((3, 0), "f4"), xyz_batch_cnt=[], sample_batch_cnt=[]),
    _SMALL.but("empty_frame", "has 3 at [1], but that frame has no points", xyz_batch_cnt=[5, 0]),
    _SMALL.but("wrong_counts", "adds up to 6, but there are 5 points", xyz_batch_cnt=[3, 3]),
    _SMALL.but("negative_count", "'sample_batch_cnt' has -1 at [0]", sample_batch_cnt=[-1, 1]),
    _SMALL.but("result_too_large", "exceeds 2^31 elements", sample_batch_cnt=[2**31 - 1, 2]),
    _SMALL.but("not_finite", "'xyz' has nan at [0, 0]", xyz=np.full((3, 5), np.nan, "f4")),
    _SMALL.but("transposed", "each point is a column", xyz=np.zeros((5, 3), "f4")),
)
