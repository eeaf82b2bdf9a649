import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "xyz": np.array([[0, 1, 0.5, 0.25], [0, 0, 0, 0], [0, 0, 0, 0]], "f4"),
        "center_xyz": np.array([[0, 0, 0], [5, 5, 5], [0, 0, 0]], "f4"),
        "xyz_batch_cnt": np.array([3, 1], "i4"),
        "center_xyz_batch_cnt": np.array([2, 1], "i4"),
    },
    {"max_radius": 1.0, "sample_num": 3},
    {"idx": [[0, 2, 0], [-1, 0, 0], [0, 0, 0]]},
)


def _random(name: str, points: list[int], centers: list[int], dtype: str, count_type: str) -> Case:
    return _SMALL.but(
        name,
        xyz=_rng.uniform(-2, 2, (3, sum(points))).astype(dtype),
        center_xyz=_rng.uniform(-2, 2, (sum(centers), 3)).astype(dtype),
        xyz_batch_cnt=np.array(points, count_type),
        center_xyz_batch_cnt=np.array(centers, count_type),
        sample_num=8,
    )


CASES = (
    _SMALL,
    _random("many_chunks", [2500, 900], [500, 200], "f4", "i4"),
    _random("empty_items_float16_int64", [0, 90, 40, 0, 7], [3, 20, 0, 0, 5], "f2", "i8"),
    _random("no_points", [0], [4], "f4", "i4"),
    _random("no_centres", [9], [0], "f4", "i4"),
    _random("no_items", [], [], "f4", "i4"),
    _SMALL.but(
        "not_finite_and_huge",
        xyz=[[np.nan, np.inf, 1e30, 0], [0] * 4, [0] * 4],
        center_xyz=[[np.inf, 0, 0], [1e30, 0, 0], [np.nan, 0, 0]],
    ),
    _SMALL.but(
        "radius_with_8_digits",
        xyz=[[0.12345679, 0.12345677, 1, 1], [0] * 4, [0] * 4],
        max_radius=0.12345678,
    ),
    _SMALL.but("transposed", "each point is a column", xyz=np.zeros((4, 3), "f4")),
    _SMALL.but(
        "counts_too_high",
        "'xyz_batch_cnt' adds up to 5, but there are 4 points",
        xyz_batch_cnt=[3, 2],
    ),
    _SMALL.but(
        "negative_count", "'center_xyz_batch_cnt' has -1 at [1]", center_xyz_batch_cnt=[4, -1]
    ),
    _random("", [1, 1, 2], [1, 1, 1], "f4", "i8").but(
        "counts_that_overflow",
        "'xyz_batch_cnt' adds up to",
        xyz_batch_cnt=[2**63 - 1, 2**63 - 1, 6],
    ),
    _SMALL.but("result_too_large", "exceeds 2^31 elements", sample_num=2**30),
)
