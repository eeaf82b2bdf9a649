import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "boxes": np.array(
            [[0, 0, 0, 4, 2, 1, 0], [1, 0, 0, 4, 2, 1, 0], [1, 0, 0, 4, 2, 1, 1.5]], "f4"
        ),
        "scores": np.array([0.5, 0.75, 0.25], "f4"),
    },
    {"iou_threshold": 0.5},
    {"keep": [1, 2]},
)
_CROWD = _SMALL.but(
    "crowd",
    boxes=_rng.uniform([0, 0, 0, 0.5, 0.5, 1, -4], [20, 20, 1, 5, 3, 2, 4], (200, 7)).astype("f4"),
    scores=_rng.integers(30, size=200).astype("f4"),
    iou_threshold=0.2,
)

CASES = (
    _SMALL,
    _CROWD,
    _CROWD.but("any_overlap", iou_threshold=0.0),
    _SMALL.but(
        "identical", boxes=[[3, 1, 0, 4, 2, 1, 0.7]] * 3, scores=[1, 1, 1], iou_threshold=0.999999
    ),
    _SMALL.but("identical_at_one", boxes=[[3, 1, 0, 4, 2, 1, 0.7]] * 3, iou_threshold=1.0),
    _SMALL.but(
        "touching",
        boxes=[[0, 0, 0, 2, 2, 1, 0], [2, 0, 0, 2, 2, 1, 0], [2, 2, 0, 2, 2, 1, 0]],
        iou_threshold=0.0,
    ),
    _SMALL.but(
        "no_area",
        boxes=[[0, 0, 0, 0, 2, 1, 0], [0, 0, 0, 2, 2, 1, 0], [0, 0, 0, -2, -2, 1, 0]],
        iou_threshold=0.0,
    ),
    _SMALL.but("no_boxes", boxes=np.zeros((0, 7), "f4"), scores=[]),
    _SMALL.but("score_not_finite", "'scores' has nan at [1]", scores=[0, np.nan, 0]),
    _SMALL.but(
        "box_not_finite", "'boxes' has inf at [0, 3]", boxes=[[0, 0, 0, np.inf, 1, 1, 0]] * 3
    ),
)
