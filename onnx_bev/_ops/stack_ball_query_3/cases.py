import dataclasses

import numpy as np

from onnx_bev._ops.stack_ball_query.cases import CASES as _EARLIER

_SMALL, _MANY_CHUNKS, _EMPTY_ITEMS, *_ = _EARLIER

CASES = (
    _SMALL,
    _MANY_CHUNKS.but("hollow", min_radius=0.75),
    _EMPTY_ITEMS,
    _EMPTY_ITEMS.but("hollow_in_float16", min_radius=0.5),
    dataclasses.replace(
        _SMALL.but(
            "the_centre_and_the_inner_edge_hit",
            xyz=[[0.25, 0.5, 0, 0.25], [0] * 4, [0] * 4],
            min_radius=0.5,
        ),
        expected={"idx": [[1, 2, 1], [-1, 0, 0], [-1, 0, 0]]},
    ),
    _SMALL.but("hollow_wider_than_the_ball", min_radius=3e38),
    _SMALL.but("not_finite", xyz=[[np.nan, np.inf, 0.75, 0], [0] * 4, [0] * 4], min_radius=0.5),
    _SMALL.but("wrong_counts", "adds up to 5, but there are 4 points", xyz_batch_cnt=[3, 2]),
)
