import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_bev
from onnx_bev import functional
from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    cloud,
    generators,
    seeded,
    torch,
)
from tests.support import (
    around_edges,
    assert_same,
    example,
    feeds,
    model_of,
    reference,
    run_in_openvino,
)


@seeded
@given(
    generators,
    st.integers(0, 700),
    st.sampled_from([0.25, 0.1, 1, 1e-6]),
    st.integers(1, 5),
    st.integers(1, 90),
)
def test_voxelization(rng, count, size, max_points, max_voxels):
    grid = {
        "voxel_size": np.full(3, size, "f4"),
        "coors_range": np.array([-1, -1, -0.5, 1, 1.1, 1], "f4"),
    }
    earlier = {"points": rng.uniform(-1, 1, (200, rng.choice([4, 4, 5]))).astype("f4"), **grid}
    inputs = {"points": cloud(rng, count, 4), **grid}
    agree("Voxelization", inputs, {"max_points": max_points, "max_voxels": max_voxels}, earlier)


def torch_calls():
    return {
        "voxelization": TorchCall(
            lambda points: bev.voxelization(points, [0.5, 0.5, 1], [0, 0, 0, 1, 1, 1], 3, 50),
            lambda n: (torch.rand(n, 4) * (0.5 if n < 8 else 1.1),),
        ),
    }


HALF_VOXELS = [(0.5, 1), (1.5, 2), (2.5, 3), (2.49, 2), (4.5, 5)]
"""A range in voxels, and what C's `round` makes of it."""


def column_of_points():
    """One in the middle of each of six voxels of height 2, from z = -1 up."""
    return np.float32([[0.5, 0.5, 2 * level] for level in range(6)])


@pytest.mark.parametrize(("voxels", "cells"), HALF_VOXELS)
def test_the_function_rounds_half_a_voxel_up(voxels, cells):
    bounds = [0, 0, -1, 1, 1, 2 * voxels - 1]
    _, coors, _ = functional.voxelization(column_of_points(), [1, 1, 2], bounds)
    assert coors[:, 0].tolist() == list(range(cells))


def test_the_node_rounds_half_a_voxel_to_even():
    op, case = example("Voxelization")
    grid = {"voxel_size": [1, 1, 2], "coors_range": [0, 0, -1, 1, 1, 4]}
    case = case.but("", points=column_of_points(), max_voxels=9, **grid)
    session = onnx_bev.InferenceSession(model_of(op, case))
    assert session.run(["voxel_num"], feeds(case))[0].tolist() == [2]


@pytest.mark.parametrize("constants", [[], ["voxel_size", "coors_range"]], ids=["fed", "constant"])
@pytest.mark.parametrize(("size", "least"), [(0.16, -39.68), (0.05, 0), (0.075, -54), (0.1, -75.2)])
@pytest.mark.slow
def test_points_on_the_edges_of_cells_keep_their_voxels_in_openvino(size, least, constants):
    along = around_edges(least, size, 400)
    points = np.stack([along, along[::-1], np.full_like(along, least)], 1)
    op, case = example("Voxelization")
    grid = {"voxel_size": [size] * 3, "coors_range": [least] * 3 + [least + 390 * size] * 3}
    case = case.but("", points=points, max_points=2, max_voxels=2000, **grid)
    lowered = onnx_bev.lower(model_of(op, case, dynamic=True, constants=constants))
    assert_same(run_in_openvino(lowered, feeds(case, constants)), reference(op, case))
