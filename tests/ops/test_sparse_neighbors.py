import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from onnx_bev import functional
from onnx_bev._ops.sparse_neighbors import kernel
from tests.ops.support import (
    agree,
    generators,
    seeded,
)
from tests.support import assert_same, python

NOT_IN_OPENVINO = {"vast_grid": "OpenVINO computes in 32 bits, so such a run fails"}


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


def test_sites_that_are_taken_a_few_at_a_time_give_the_same_table(monkeypatch):
    cells = np.random.default_rng(0).choice(2 * 12**3, 300, replace=False)
    sites = np.column_stack(np.unravel_index(cells, [2, 12, 12, 12])).astype(np.int32)
    window = {"spatial_shape": [12] * 3, "kernel_shape": [3] * 3, "strides": [1, 2, 2]}
    at_once = functional.sparse_neighbors(sites, **window)
    monkeypatch.setattr(kernel, "_CORNERS_AT_ONCE", 50)
    assert_same(functional.sparse_neighbors(sites, **window), at_once)


def test_a_table_past_the_limit_is_refused_with_little_memory():
    python(
        """
        import tracemalloc, numpy as np, pytest, onnx_bev
        grid = [41, 1440, 1440]
        cells = np.unique(np.random.default_rng(0).integers(np.prod(grid), size=20000))
        sites = np.stack(np.unravel_index(cells, [1, *grid]), 1).astype(np.int32)
        window = {"spatial_shape": grid, "kernel_shape": [15] * 3, "pads": [7] * 3}
        onnx_bev.functional.sparse_neighbors(sites[:1], **window)
        tracemalloc.start()
        with pytest.raises(onnx_bev.InputError, match="'neighbors' would exceed"):
            onnx_bev.functional.sparse_neighbors(sites, **window)
        assert tracemalloc.get_traced_memory()[1] < 100e6
        """
    )
