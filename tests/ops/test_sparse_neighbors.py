import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    agree,
    generators,
    seeded,
)

NOT_IN_OPENVINO = {"vast_grid": "OpenVINO computes in 32 bits and divides by multiplying"}


@seeded
@given(generators, st.integers(2, 3), st.sampled_from([0, 1, 30, 400]), st.booleans())
def test_sparse_neighbors(rng, axes, count, submanifold):
    shape = rng.integers(7, 12, axes)
    cells = rng.choice(3 * shape.prod(), min(count, 3 * shape.prod()), replace=False)
    if rng.random() < 0.3:
        cells.sort()
    attrs = {
        "spatial_shape": shape,
        "dilations": rng.integers(1, 3, axes),
        "submanifold": submanifold,
    }
    if submanifold:
        attrs["kernel_shape"] = rng.choice([1, 3, 5], axes)
    else:
        attrs |= {
            name: rng.integers(low, 4, axes)
            for name, low in (("kernel_shape", 1), ("strides", 1), ("pads", 0))
        }
    indices = np.column_stack(np.unravel_index(cells, (3, *shape))).astype("i4")
    agree("SparseNeighbors", {"indices": indices}, attrs)


def omitted_attributes(case):
    axes = len(case.attrs["spatial_shape"])
    return {"strides": [1] * axes, "dilations": [1] * axes, "pads": [0] * axes}
