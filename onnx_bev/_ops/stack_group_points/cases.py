import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "features": np.array([[1, 10], [2, 20], [3, 30]], "f4"),
        "features_batch_cnt": np.array([2, 1], "i4"),
        "indices": np.array([[1, 0], [-1, 0], [0, 0]], "i4"),
        "indices_batch_cnt": np.array([2, 1], "i4"),
    },
    expected={"y": [[[2, 1], [20, 10]], [[0, 0], [0, 0]], [[3, 3], [30, 30]]]},
)

CASES = (
    _SMALL,
    _SMALL.but(
        "empty_items_float16_int64",
        features=_rng.random((50, 5)).astype("f2"),
        features_batch_cnt=np.array([0, 20, 9, 21], "i8"),
        indices=_rng.integers(20, size=(30, 6), dtype="i8"),
        indices_batch_cnt=np.array([0, 12, 0, 18], "i8"),
    ),
    _SMALL.but(
        "no_features",
        features=np.zeros((0, 2), "f4"),
        features_batch_cnt=[0, 0],
        indices=[[-1, 0]] * 3,
    ),
    _SMALL.but("no_balls", indices=np.zeros((0, 2), "i4"), indices_batch_cnt=[0, 0]),
    _SMALL.but(
        "index_of_the_next_item",
        "'indices' has 2 at [0, 1], outside the 2 rows",
        indices=[[0, 2], [0, 0], [0, 0]],
    ),
    _SMALL.but("negative_index", "'indices' has -1 at [2, 1]", indices=[[0, 0], [0, 0], [0, -1]]),
    _SMALL.but("counts_too_low", "'indices_batch_cnt' adds up to 2", indices_batch_cnt=[1, 1]),
)
