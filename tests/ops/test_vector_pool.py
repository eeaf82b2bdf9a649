import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_bev
from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    channels,
    cloud,
    counts,
    frame_counts,
    generators,
    ints,
    seeded,
    torch,
)
from tests.support import example, model_of

distances = st.sampled_from([1e-17, 0.1, 0.25, 0.5, 0.7, 3, 1e17])


def neighbourhoods(rng, point_counts):
    """StackBallQuery's inputs, with enough centres in some frames for a tree of several levels."""
    center_counts = rng.choice([0, 1, 20, 150], len(point_counts))
    both = cloud(rng, sum(point_counts) + center_counts.sum(), 3)
    xyz, centers = np.split(both, [sum(point_counts)])
    inputs = {"xyz": np.ascontiguousarray(xyz.T), "center_xyz": centers}
    return inputs | {"xyz_batch_cnt": np.int64(point_counts), "center_xyz_batch_cnt": center_counts}


@seeded
@given(generators, counts, channels, distances, st.booleans(), st.booleans())
def test_vector_pool(rng, point_counts, width, distance, ball, first):
    inputs = neighbourhoods(rng, point_counts)
    inputs["features"] = rng.standard_normal((sum(point_counts), width), "f4")
    attrs = {"grid": rng.integers(1, 4, 3), "max_distance": distance, "ball": ball, "first": first}
    agree("VectorPool", inputs, attrs | {"sample_num": rng.choice([0, 0, 1, 5, 40])})


def test_the_grid_has_three_axes():
    op, case = example("VectorPool")
    with pytest.raises(onnx_bev.ModelError, match=r"'grid' .* expected x, y and z"):
        onnx_bev.check_model(model_of(op, case.but("", grid=[1, 1])))


def torch_calls():
    def call(**attrs):
        def pooled(xyz, centres, *others):
            """Positions are integers here, so that the test of the gradient leaves them alone."""
            results = bev.vector_pool(xyz / 4, centres / 4, *others, grid=[2, 1, 2], **attrs)
            return torch.cat([results[0], results[1], results[2][:, :, None].float()], 2)

        def inputs(n):
            counts = frame_counts(3 * n), frame_counts(n)
            return ints(8, 3 * n, 3), ints(8, n, 3), *counts, torch.randn(3 * n, 2)

        return TorchCall(pooled, inputs, differentiable=True)

    return {
        "vector_pool": call(max_distance=1),
        "vector_pool_of_first_points": call(max_distance=1, ball=True, sample_num=3, first=True),
    }


def benchmark():
    from tests.benchmarks import queries

    inputs = queries.vector_pool_inputs()
    for distance, first in ((0.8, 1), (1.6, 1), (1.6, 0)):
        attrs = {"grid": [3, 3, 3], "max_distance": distance, "first": first}
        title = f"Vector pooling, {distance} m, {'first points' if first else 'means'}"
        yield from queries.rows(title, "VectorPool", inputs, attrs, queries.plain_vector_pool)
    narrow = inputs | {"features": inputs["features"][:, :4].copy()}  # or the result is 800 MB
    yield queries.ten_times(
        "vector pooling", "VectorPool", narrow, attrs, queries.ten_scenes(narrow)
    )
