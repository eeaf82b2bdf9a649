import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_bev
from tests.ops.support import TorchCall, agree, bev, cloud, generators, ints, seeded, torch
from tests.support import example, model_of

_reaches = st.sampled_from([0, 1, 2, 9, 2**31 - 1])


@seeded
@given(
    generators,
    st.tuples(st.integers(1, 3), st.integers(0, 4), st.integers(1, 6), st.integers(1, 40)),
    st.tuples(_reaches, _reaches, _reaches),
    st.sampled_from([0, 1e-30, 0.5, 1, 1.25, 1e18]),
    st.integers(1, 20),
)
def test_voxel_query(rng, shape, max_range, radius, samples):
    xyz, centers = np.split(cloud(rng, 80, 3), [50])
    table = rng.integers(len(xyz), size=shape, dtype="i4")
    table[rng.random(shape) < rng.choice([0, 0.5, 0.95])] = rng.choice([-1, -7, -(2**31)])
    coords = rng.integers([0, -2, -2, -2], np.add(shape, [0, 2, 2, 2]), (len(centers), 4))
    coords[:2, rng.integers(1, 4)] = -(2**31), 2**31 - 1
    inputs = {"xyz": xyz, "center_xyz": centers}
    inputs |= {"center_coords": coords.astype("i4"), "point_indices": table}
    attrs = {"max_range": max_range, "max_radius": radius, "sample_num": samples}
    agree("VoxelQuery", inputs, attrs)


def test_the_range_has_three_axes():
    op, case = example("VoxelQuery")
    with pytest.raises(onnx_bev.ModelError, match=r"'max_range' .* expected z, y and x"):
        onnx_bev.check_model(model_of(op, case.but("", max_range=[1, 1])))


def torch_calls():
    def inputs(n):
        table = ints(2 * n, 2, 3, 4, 5) - n
        return torch.randn(n, 3), torch.randn(n + 2, 3), ints(2, n + 2, 4), table.int()

    return {"voxel_query": TorchCall(lambda *x: bev.voxel_query([1, 2, 1], 1.0, 4, *x), inputs)}


def benchmark():
    from tests.benchmarks import queries

    for stride in (2, 4, 8):
        attrs = {"max_range": [4, 4, 4], "max_radius": 0.2 * stride, "sample_num": 16}
        title, inputs = f"Voxel query, stride {stride}", queries.voxel_query_inputs(stride)
        yield from queries.rows(title, "VoxelQuery", inputs, attrs, queries.plain_voxel_query)
    yield queries.ten_times("voxel query", "VoxelQuery", inputs, attrs, queries.ten_frames(inputs))
