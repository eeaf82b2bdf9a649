import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    cloud,
    generators,
    seeded,
    torch,
)

NOT_IN_OPENVINO = {"vast_grid": "OpenVINO computes in 32 bits and divides by multiplying"}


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
