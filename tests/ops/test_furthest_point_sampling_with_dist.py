import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    cloud,
    generators,
    lowering_agrees,
    seeded,
    torch,
)
from tests.support import assert_same


@seeded
@given(
    generators,
    st.integers(0, 3),
    st.sampled_from([1, 2, 33, 150]),
    st.sampled_from([1, 7, 60]),
    st.booleans(),
)
def test_sampling(rng, batch, count, samples, with_distances):
    inputs = {"points_dist": cloud(rng, batch, count, count)}
    if with_distances:
        inputs["nearest_temp"] = rng.choice(np.float32([0, -0.0, 0.5, 2, np.inf]), (batch, count))
    agree("FurthestPointSamplingWithDist", inputs, {"num_points": samples})
    lowering_agrees("FurthestPointSamplingWithDist", inputs, num_points=samples)


def torch_calls():
    return {
        "sampling_with_dist": TorchCall(
            lambda x: bev.furthest_point_sample_with_dist((x[:, None] - x[:, :, None]).abs(), 5),
            lambda n: (torch.randn(2, n),),
        ),
    }


def sample_in_torch(table, num_points):
    nearest, index = torch.full((len(table),), 1e10), [0]
    for _ in range(num_points - 1):
        torch.minimum(nearest, table[index[-1]], out=nearest)
        index.append(int(nearest.argmax()))
    return [np.int32([index])]


def benchmark():
    from tests.benchmarks import workloads
    from tests.benchmarks.harness import Row, lowered, ours

    name = "FurthestPointSamplingWithDist"
    for count, samples in ((4096, 512), (512, 256)):  # 3DSSD's second and third layers
        features = torch.from_numpy(workloads.rng.standard_normal((count, 67), "f4"))
        table = torch.cdist(features, features).square()
        inputs, attrs = {"points_dist": table[None].numpy()}, {"num_points": samples}
        peers = {
            "its lowering": lowered(name, inputs, attrs, threads=0),
            "plain PyTorch": lambda table=table, samples=samples: sample_in_torch(table, samples),
        }
        mine = ours(name, inputs, attrs)
        yield Row(f"Sampling {samples} of {count:,} by features", mine, peers, 3, assert_same)
