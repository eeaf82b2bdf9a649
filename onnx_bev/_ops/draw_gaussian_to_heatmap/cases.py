import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "mask": np.array([1, 0], "u1"),
        "cur_class_id": np.array([1, 1], "i4"),
        "center_int": np.array([[0, 2], [0, 1]], "i4"),
        "radius": np.array([1, 1], "i4"),
    },
    {"num_classes": 1, "feature_map_size_x": 3, "feature_map_size_y": 2},
    {"heatmap": [[[1, np.exp(-2), 0], [np.exp(-2), np.exp(-4), 0]]]},
)

CASES = (
    _SMALL,
    _SMALL.but(
        "crowded_with_longer_mask",
        mask=_rng.integers(3, size=70, dtype="u1"),
        cur_class_id=_rng.integers(-1, 4, size=60, dtype="i4"),
        center_int=_rng.integers(-6, 36, (2, 50), dtype="i4"),
        radius=_rng.integers(9, size=50, dtype="i4"),
        num_classes=4,
        feature_map_size_x=30,
        feature_map_size_y=20,
    ),
    _SMALL.but("huge_radius", center_int=[[-(2**31) + 2, 0], [2**30, 0]], radius=[2**31 - 1, 0]),
    _SMALL.but("skipped_boxes_may_be_wrong", cur_class_id=[0, 9], radius=[-1, -1]),
    _SMALL.but("no_boxes", center_int=np.zeros((2, 0), "i4"), radius=[]),
    _SMALL.but(
        "class_too_high",
        "'cur_class_id' has 2 at [0], but ids run from 1 to 1",
        cur_class_id=[2, 1],
    ),
    _SMALL.but("negative_radius", "'radius' has -3 at [0]", radius=[-3, 1]),
    _SMALL.but("short_mask", "'mask' has shape [1]", mask=[1]),
)
