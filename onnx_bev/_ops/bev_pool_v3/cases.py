import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "depth": np.array([0.5, 2], "f4"),
        "feat": np.array([[1, 2], [10, 20]], "f4"),
        "ranks_depth": np.array([0, 1, 1], "i4"),
        "ranks_feat": np.array([1, 0, 1], "i4"),
        "ranks_bev": np.array([2, 0, 2], "i4"),
    },
    {"b": 1, "d": 1, "h": 1, "w": 3, "c": 2},
    {"out": [[[[[2, 4], [0, 0], [25, 50]]]]]},
)
_NO_DEPTH = Case(
    "no_depth",
    {"feat": _SMALL.inputs["feat"], "ranks_bev": np.array([1, 1], "i4")},
    {**_SMALL.attrs, "with_depth": 0},
    {"out": [[[[[0, 0], [11, 22], [0, 0]]]]]},
)


def _random(name: str, points: int, b: int, d: int, h: int, w: int, c: int) -> Case:
    depth, feat = _rng.random((b, 2, 5, 3, 4), "f4"), _rng.standard_normal((b, 2, 3, 4, c), "f4")
    limits = {"ranks_depth": depth.size, "ranks_feat": feat.size // c, "ranks_bev": b * d * h * w}
    ranks = {key: _rng.integers(limit, size=points, dtype="i4") for key, limit in limits.items()}
    return Case(
        name,
        {"depth": depth, "feat": feat, **ranks},
        {"with_depth": 1, "b": b, "d": d, "h": h, "w": w, "c": c},
    )


CASES = (
    _SMALL,
    _NO_DEPTH,
    _random("batched_3d_grid", 900, 2, 3, 5, 7, 16),
    _random("odd_channels", 200, 1, 1, 4, 6, 211),
    _random("one_crowded_cell", 20000, 1, 1, 1, 1, 16),
    _random("no_ranks", 0, 1, 1, 2, 2, 16),
    _NO_DEPTH.but("no_rows", feat=np.zeros((0, 2), "f4"), ranks_bev=[]),
    _SMALL.but("infinity_stays_in_its_cell", feat=[[np.inf, 2], [10, 20]]),
    _SMALL.but(
        "rank_past_the_grid", "'ranks_bev' has 3 at [1], outside the 3 cells", ranks_bev=[0, 3, 0]
    ),
    _SMALL.but("negative_rank", "'ranks_feat' has -1 at [2]", ranks_feat=[0, 0, -1]),
    _SMALL.but("rank_past_depth", "'ranks_depth' has 2 at [0]", ranks_depth=[2, 0, 0]),
    _SMALL.but(
        "ranks_of_two_lengths",
        "'ranks_bev' has shape [2], expected [P] with P = 3",
        ranks_bev=[0, 0],
    ),
    _SMALL.but("other_channels", "'feat' has shape [2, 1]", feat=[[1], [2]]),
    _NO_DEPTH.but("too_few_rows", "'feat' has 2 rows", ranks_bev=[0, 0, 0]),
)
