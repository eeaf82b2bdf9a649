import numpy as np

from onnx_bev._opdef import Array, Case

_rng = np.random.default_rng(0)


def _scattered(count: int) -> Array:
    return _rng.uniform([0, 0, 0, 0.5, 0.5, 1, -4], [9, 9, 1, 5, 3, 2, 4], (count, 7)).astype("f4")


_SMALL = Case(
    "small",
    {
        "boxes_a": np.array([[0, 0, 4, 2, 0], [9, 0, 2, 2, 0]], "f4"),
        "boxes_b": np.array([[1, 0, 4, 2, 0], [0, 0, 1, 1, 0.5], [3, 0, 2, 2, 0]], "f4"),
    },
    {},
    {"res": [[6, 1, 0], [0, 0, 0]]},
)
_CROWD = _SMALL.but("crowd", boxes_a=_scattered(12), boxes_b=_scattered(37), format_flag=3)
_ALIGNED = _CROWD.but("aligned", boxes_a=_scattered(37), aligned=1, mode_flag=1)
_NONE = np.zeros((0, 5), "f4")

CASES = (
    _SMALL,
    Case("iou", _SMALL.inputs, {"mode_flag": 1}, {"res": [[0.6, 0.125, 0], [0, 0, 0]]}),
    Case("share", _SMALL.inputs, {"mode_flag": 2}, {"res": [[0.75, 0.125, 0], [0, 0, 0]]}),
    _CROWD,
    _CROWD.but("counter_clockwise", clockwise=0, mode_flag=1, margin=1e-5),
    _ALIGNED,
    _ALIGNED.but("identical", boxes_a=_ALIGNED.inputs["boxes_b"]),
    _SMALL.but("no_area", boxes_a=[[0, 0, 0, 2, 0], [0, 0, -2, -2, 0]], mode_flag=2),
    _SMALL.but(
        "tiny", boxes_a=[[0, 0, 1e-5, 1e-5, 0]], boxes_b=[[0, 0, 1e-5, 1e-5, 0]], mode_flag=1
    ),
    _SMALL.but("far_apart", boxes_a=[[90, 0, 1, 1, 0]]),
    _SMALL.but("no_rows", boxes_a=_NONE),
    _SMALL.but("no_columns", boxes_b=_NONE),
    _SMALL.but("no_pairs", boxes_a=_NONE, boxes_b=_NONE, aligned=1),
    _SMALL.but("wrong_format", "expected [N, 7]", format_flag=3),
    _SMALL.but("corner_format", "'format_flag' is 0", format_flag=0),
    _SMALL.but("not_aligned", "with N = 2", aligned=1),
    _SMALL.but("other_margin", "'margin' is 0.5", margin=0.5),
    _SMALL.but("not_finite", "'boxes_b' has inf at [0, 2]", boxes_b=[[0, 0, np.inf, 1, 0]]),
)
