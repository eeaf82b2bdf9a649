import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import TorchCall, agree, bev, counts, frame_counts, generators, seeded, torch
from tests.ops.test_vector_pool import distances, neighbourhoods
from tests.support import assert_same

NOT_IN_OPENVINO = {"ties_in_float16": "OpenVINO's TopK breaks ties its own way"}


@seeded
@given(generators, counts, distances, st.booleans(), st.sampled_from([1, 3, 20]))
def test_local_knn(rng, point_counts, distance, ball, k):
    inputs = neighbourhoods(rng, point_counts)
    centers = inputs["center_xyz"]
    steps = rng.choice([0, 0.25, -0.5, 0.3], (len(centers), rng.choice([1, 8, 17]), 3))
    inputs["query_xyz"] = centers[:, None] + steps.astype("f4")
    inputs["query_xyz"][rng.random(steps.shape) < 0.01] = rng.choice([np.nan, np.inf, 1e30])
    attrs = {"k": k, "max_distance": distance, "ball": ball}
    agree("StackLocalKnn", inputs, attrs | {"max_candidates": rng.choice([1, 7, 40, 2**31 - 1])})


def torch_calls():
    def three_nn(xyz, centres, counts, centre_counts, queries):
        inputs = (xyz, counts, centres, queries, centre_counts)
        return bev._projects.openpcdet.vector_pool.three_nn(*inputs, 0.5, -1, 0, 9, 2, 2.0)[:2]

    def inputs(n):
        counts = frame_counts(3 * n), frame_counts(n)
        return torch.randn(3 * n, 3), torch.randn(n, 3), *counts, torch.randn(n, 2, 3)

    return {
        "local_knn": TorchCall(
            lambda *x: bev.stack_local_knn(*x, k=2, max_distance=1, max_candidates=5), inputs
        ),
        "three_nn_for_vector_pool": TorchCall(three_nn, inputs),
    }


def benchmark():
    from tests.benchmarks import queries

    def same_distances(mine, theirs):
        assert_same(mine[1:], theirs[1:])

    for voxel, distance in ((0, 0.8), (0.4, 4.8), (0.8, 9.6)):
        title = f"Local nearest 3 of {f'{voxel} m voxels' if voxel else 'points'}, {distance} m"
        inputs = queries.local_knn_inputs(voxel, distance)
        attrs = {"k": 3, "max_distance": distance, "max_candidates": 1000}
        plain = queries.plain_local_knn
        yield from queries.rows(title, "StackLocalKnn", inputs, attrs, plain, same_distances)
    larger = queries.ten_scenes(inputs)
    yield queries.ten_times("local nearest", "StackLocalKnn", inputs, attrs, larger)
