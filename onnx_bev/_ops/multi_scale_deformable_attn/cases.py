import numpy as np

from onnx_bev._opdef import Case

_rng = np.random.default_rng(0)

_SMALL = Case(
    "small",
    {
        "value": np.array([[[[1]], [[3]]]], "f4"),
        "value_spatial_shapes": np.array([[1, 2]], "i4"),
        "value_level_start_index": np.array([0], "i4"),
        "sampling_locations": np.array([[[[[[0.5, 0.5], [1, 0.5]]]]]], "f4"),
        "attention_weights": np.array([[[[[1, 10]]]]], "f4"),
    },
    expected={"output": [[[17]]]},
)


def _random(name: str, queries: int, c: int) -> Case:
    return _SMALL.but(
        name,
        value=_rng.standard_normal((2, 42, 3, c), "f4"),
        value_spatial_shapes=[[5, 7], [3, 2], [1, 1]],
        value_level_start_index=[0, 35, 41],
        sampling_locations=_rng.uniform(-0.3, 1.3, (2, queries, 3, 3, 4, 2)).astype("f4"),
        attention_weights=_rng.random((2, queries, 3, 3, 4), "f4"),
    )


CASES = (
    _SMALL,
    _random("three_levels", 9, 8),
    _random("odd_channels", 2, 9),
    _random("no_queries", 0, 8),
    _SMALL.but("location_not_finite", sampling_locations=[[[[[[np.nan, 0.5], [0.5, 1e30]]]]]]),
    _SMALL.but(
        "levels_too_large", "adds up to 4 keys, but 'value' has 2", value_spatial_shapes=[[2, 2]]
    ),
    _SMALL.but(
        "negative_level", "'value_spatial_shapes' has -1 at [0, 0]", value_spatial_shapes=[[-1, -2]]
    ),
    _SMALL.but(
        "level_starts_late", "'value_level_start_index' has 1 at [0]", value_level_start_index=[1]
    ),
)
