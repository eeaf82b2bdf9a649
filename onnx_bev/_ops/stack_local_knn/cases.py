import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "xyz": np.array([[3, 2, -1, 0, 2], [0] * 5, [0] * 5], "f4"),
        "center_xyz": np.zeros((2, 3), "f4"),
        "xyz_batch_cnt": np.array([4, 1], "i4"),
        "center_xyz_batch_cnt": np.array([1, 1], "i4"),
        "query_xyz": np.array([[[0, 0, 0], [3, 0, 0]]] * 2, "f4"),
    },
    {"k": 2, "max_distance": 2.0, "max_candidates": 2},
    {
        "idx": [[[2, 1], [1, 2]], [[0, 0], [0, 0]]],
        "dist2": [[[1, 4], [1, 16]], [[4, np.inf], [1, np.inf]]],
    },
)


def _random(name: str, points: list[int], centers: list[int], queries: int) -> Case:
    return _SMALL.but(
        name,
        xyz=_rng.uniform(-2, 2, (3, sum(points))).astype("f4"),
        center_xyz=_rng.uniform(-1, 1, (sum(centers), 3)).astype("f4"),
        xyz_batch_cnt=points,
        center_xyz_batch_cnt=centers,
        query_xyz=_rng.uniform(-1, 1, (sum(centers), queries, 3)).astype("f4"),
        k=3,
        max_distance=1.0,
        max_candidates=1000,
    )


_CLOUDS = _random("many_chunks", [900, 500], [30, 25], 27)

CASES = (
    _SMALL,
    _CLOUDS,
    _CLOUDS.but("ball_with_a_limit", ball=1, max_candidates=20),
    _CLOUDS.but(
        "ties_in_float16",
        xyz=_rng.integers(3, size=(3, 1400)).astype("f2"),
        center_xyz=_rng.integers(3, size=(55, 3)).astype("f2"),
        query_xyz=_rng.integers(3, size=(55, 4, 3)).astype("f2"),
    ),
    _SMALL.but("more_places_than_candidates", k=7),
    _random("empty_frames", [0, 90, 40, 0, 7], [3, 20, 0, 0, 5], 2),
    _random("no_points", [0], [4], 2),
    _random("no_centres", [9], [0], 2),
    _random("no_queries", [9], [4], 0),
    _random("no_frames", [], [], 2),
    _SMALL.but(
        "not_finite",
        xyz=[[np.nan, np.inf, 1, 0, 0], [0] * 5, [0] * 5],
        center_xyz=[[0, 0, 0], [np.nan, 0, 0]],
        query_xyz=[[[1e30, 0, 0], [0, np.nan, 0]]] * 2,
    ),
    _SMALL.but("wrong_counts", "adds up to 6, but there are 5 points", xyz_batch_cnt=[4, 2]),
    _SMALL.but("too_few_queries", "with M = 2", query_xyz=np.zeros((1, 2, 3), "f4")),
    _SMALL.but("result_too_large", "exceeds 2^31 elements", k=2**30),
)
