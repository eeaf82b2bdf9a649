import numpy as np

from onnx_bev._opdef import Array, Case

_rng = np.random.default_rng(0)


def _columns(*boxes: list[float]) -> Array:
    return np.array(boxes, "f4").T[None].copy()


def _scattered(frames: int, count: int) -> Array:
    low, high = [0, 0, 0, 0.5, 0.5, 1, -4], [20, 20, 1, 5, 3, 2, 4]
    return _rng.uniform(low, high, (frames, count, 7)).astype("f4").swapaxes(1, 2).copy()


_SMALL = Case(
    "small",
    {
        "boxes": _columns([0, 0, 0, 4, 2, 2, 0], [2, 0, 0, 4, 1, 2, 1.5]),
        "pts": np.array([[[1.75, 0, 1], [2, 0, 0], [2, 1.5, 0], [0, 1, 0]]], "f4"),
    },
    {},
    {"boxes_idx_of_points": [[0, 1, 1, -1]]},
)
_STREET = _SMALL.but(
    "street",
    boxes=_scattered(2, 70),
    pts=_rng.uniform([0, 0, -1], [20, 20, 2], (2, 3000, 3)).astype("f4"),
)

CASES = (
    _SMALL,
    Case("margin", _SMALL.inputs, {"margin": 1e-5}, {"boxes_idx_of_points": [[0, 0, 1, 0]]}),
    _STREET,
    _STREET.but("wide_margin", margin=0.5),
    _SMALL.but("piled_up", boxes=_columns(*[[2, 0, 0, 1, 1, 1, 0.3]] * 40)),
    _SMALL.but(
        "no_volume",
        boxes=_columns([2, 0, 0, -4, -4, 2, 0], [2, 0, 0, 0, 4, 2, 0], [2, 0, 0, 9, 9, 0, 0]),
    ),
    _SMALL.but("points_not_finite", pts=[[[np.nan, 0, 0], [0, np.inf, 0], [0, 0, np.nan]]]),
    _SMALL.but("no_boxes", boxes=np.zeros((1, 7, 0), "f4")),
    _SMALL.but("no_points", pts=np.zeros((1, 0, 3), "f4")),
    _SMALL.but("no_frames", boxes=np.zeros((0, 7, 2), "f4"), pts=np.zeros((0, 4, 3), "f4")),
    _SMALL.but("boxes_as_rows", "transpose the last two axes", boxes=np.zeros((1, 2, 7), "f4")),
    _SMALL.but(
        "box_not_finite", "'boxes' has nan at [0, 6, 0]", boxes=_columns([1] * 6 + [np.nan])
    ),
    _SMALL.but("negative_margin", "'margin' is -1.0", margin=-1.0),
)
