import functools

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
from tests.support import assert_same


@seeded
@given(
    generators,
    st.integers(0, 3),
    st.sampled_from([1, 2, 33, 193, 800]),
    st.integers(1, 120),
    st.booleans(),
)
def test_sampling(rng, batch, count, samples, with_distances):
    inputs = {
        "point_xyz": cloud(rng, batch, 3, count, wild=False)
        * rng.choice(np.float32([1, 1e-22, 1e6, 1e25]))
    }
    if with_distances:
        inputs["nearest_temp"] = rng.choice(np.float32([0, -0.0, 0.5, 2, np.inf]), (batch, count))
    agree("FurthestPointSampling", inputs, {"num_points": samples})


def torch_calls():
    return {
        "sampling": TorchCall(
            lambda xyz: bev.furthest_point_sample(xyz, 5), lambda n: (torch.randn(2, n, 3),)
        ),
    }


def benchmark():
    import fpsample

    from tests.benchmarks import workloads
    from tests.benchmarks.harness import Row, ours

    points = np.ascontiguousarray(workloads.sweep("nuScenes")[:, :3])
    mine = ours("FurthestPointSampling", {"point_xyz": points.T[None].copy()}, {"num_points": 4096})
    plain = fpsample.fps_sampling(points, 4096, start_idx=0)
    buckets = {
        f"fpsample buckets, h={h}": functools.partial(
            fpsample.bucket_fps_kdline_sampling, points, 4096, h, 0
        )
        for h in (5, 7, 9)
    }
    # The bucket method starts elsewhere, so the comparison is with the plain loop, which may take a duplicate.
    yield Row(
        "Sampling 4,096 of nuScenes",
        mine,
        buckets,
        1,
        lambda a, _: assert_same([points[a[0][0]]], [points[plain]]),
    )
