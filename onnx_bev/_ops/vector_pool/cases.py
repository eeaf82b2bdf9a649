import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "xyz": np.array([[0.25, 2, 0.75, -1], [0] * 4, [0] * 4], "f4"),
        "center_xyz": np.array([[0, 0, 0], [9, 0, 0]], "f4"),
        "xyz_batch_cnt": np.array([4], "i4"),
        "center_xyz_batch_cnt": np.array([2], "i4"),
        "features": np.array([[1], [2], [4], [8]], "f4"),
    },
    {"grid": [2, 1, 1], "max_distance": 1.0},
    {
        "pooled": [[[8], [2.5]], [[0], [0]]],
        "offsets": [[[-1, 0, 0], [0.5, 0, 0]], [[0, 0, 0], [0, 0, 0]]],
        "counts": [[1, 2], [0, 0]],
    },
)
_SPILLED = Case(
    "far_faces_spill",
    _SMALL.but("", xyz=[[-1, 1, 9, 9], [1, 1, 0, 0], [0] * 4]).inputs,
    {"grid": [2, 1, 1], "max_distance": 1.0, "first": 1},
    {
        "pooled": [[[0], [1]], [[0], [4]]],
        "offsets": [[[0, 0, 0], [-1, 1, 0]], [[0, 0, 0], [0, 0, 0]]],
        "counts": [[0, 1], [0, 1]],
    },
)


def _random(name: str, points: list[int], centers: list[int], dtype: str = "f4") -> Case:
    return _SMALL.but(
        name,
        xyz=_rng.uniform(-2, 2, (3, sum(points))).astype(dtype),
        center_xyz=_rng.uniform(-2, 2, (sum(centers), 3)).astype(dtype),
        xyz_batch_cnt=points,
        center_xyz_batch_cnt=centers,
        features=_rng.standard_normal((sum(points), 5), "f4"),
        grid=[2, 4, 1],
    )


_FRAMES = _random("many_chunks", [900, 500], [90, 70])

CASES = (
    _SMALL,
    _SPILLED,
    _FRAMES,
    _FRAMES.but("ball_with_a_limit", ball=1, sample_num=20),
    _FRAMES.but("first_with_a_limit", first=1, sample_num=5),
    _random("empty_frames_in_float16", [0, 90, 40, 0, 7], [3, 20, 0, 0, 5], "f2"),
    _SMALL.but("no_candidates", center_xyz=[[7, 7, 7], [9, 9, 9]], first=1, sample_num=2),
    _random("no_points", [0], [4]),
    _random("no_centres", [9], [0]),
    _random("no_frames", [], []),
    _SMALL.but("no_channels", features=np.zeros((4, 0), "f4")),
    _SMALL.but(
        "not_finite",
        xyz=[[np.nan, np.inf, 1e30, 0], [0] * 4, [0] * 4],
        center_xyz=[[np.inf, 0, 0], [0, 0, 0]],
        features=[[np.nan], [np.inf], [np.inf], [1]],
    ),
    _SMALL.but("wrong_counts", "adds up to 5, but there are 4 points", xyz_batch_cnt=[5]),
    _SMALL.but("too_few_features", "with N = 4", features=np.zeros((3, 1), "f4")),
    _SMALL.but("result_too_large", "exceeds 2^31 elements", grid=[2**15] * 3),
)
