import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    WILD,
    agree,
    generators,
    seeded,
)
from tests.support import example


@seeded
@given(
    generators,
    st.integers(0, 50),
    st.integers(7, 10),
    st.floats(0.01, 0.99),
    st.booleans(),
    st.booleans(),
)
def test_gaussian(rng, count, rows, overlap, norm_bbox, flip_angle):
    boxes = np.where(
        rng.random((rows, count)) < 0.03,
        rng.choice(WILD, (rows, count)),
        rng.uniform(-1, 9, (rows, count)),
    )
    attrs = {**example("Gaussian", 1)[1].attrs, "num_max_objs": 30, "gaussian_overlap": overlap}
    agree(
        "Gaussian",
        {"gt_boxes": boxes.astype("f4")},
        {**attrs, "norm_bbox": norm_bbox, "flip_angle": flip_angle},
    )
