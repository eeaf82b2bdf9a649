import numpy as np
from hypothesis import given

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    cloud,
    counts,
    frame_counts,
    generators,
    seeded,
    torch,
)


@seeded
@given(generators, counts)
def test_stacked_sampling(rng, point_counts):
    point_counts = np.array(point_counts, "i8")
    inputs = {
        "xyz": cloud(rng, 3, point_counts.sum(), wild=False),
        "xyz_batch_cnt": point_counts,
        "sample_batch_cnt": rng.choice([0, 1, 7, 50], len(point_counts)) * (point_counts > 0),
    }
    agree("StackFurthestPointSampling", inputs, {})


def torch_calls():
    def call(samples):
        return TorchCall(
            lambda xyz, counts: xyz[
                bev.stack_farthest_point_sample(xyz, counts, samples(counts)).long()
            ],
            lambda n: (torch.randn(n, 3), frame_counts(n).int()),
        )

    return {
        "stacked_sampling_of_a_number": call(lambda counts: 4),
        "stacked_sampling_of_a_list": call(lambda counts: [counts[0] - 2, 2]),
        "stacked_sampling_of_a_tensor": call(lambda counts: counts - 1),
    }


def benchmark():
    from tests.benchmarks import queries

    title, inputs = "Sampling 4,096 of nuScenes in six sectors", queries.sector_inputs()
    yield from queries.rows(title, "StackFurthestPointSampling", inputs, {}, queries.plain_sampling)
    larger = queries.sector_inputs(times=10)
    yield queries.ten_times("stacked sampling", "StackFurthestPointSampling", inputs, {}, larger)
