import numpy as np
from hypothesis import given
from hypothesis import strategies as st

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
@given(
    generators,
    counts,
    st.sampled_from([1e-30, 1e-12, 0.25, 0.5, 0.7, 3, 1e25, 3e38]),
    st.integers(1, 40),
)
def test_ball_query(rng, points, radius, samples):
    centres = rng.permutation(points).astype("i8")
    both = cloud(rng, sum(points) * 2, 3)
    inputs = {
        "xyz": both[: sum(points)].T.copy(),
        "center_xyz": both[rng.integers(max(len(both), 1), size=sum(points))],
        "xyz_batch_cnt": np.array(points, "i8"),
        "center_xyz_batch_cnt": centres,
    }
    agree("StackBallQuery", inputs, {"max_radius": radius, "sample_num": samples})


def torch_calls():
    return {
        "ball_query": TorchCall(
            lambda *x: bev.ball_query(0, 1, 4, *x),
            lambda n: (
                torch.randn(3 * n, 3),
                torch.randn(n, 3),
                frame_counts(3 * n),
                frame_counts(n).int(),
            ),
        ),
        "batched_query_and_group": TorchCall(
            lambda xyz, centres, x: bev.grouping_operation(
                x, bev.ball_query(0.0, 1.0, 4, xyz, centres)
            ),
            lambda n: (torch.randn(2, 3 * n, 3), torch.randn(2, n, 3), torch.randn(2, 5, 3 * n)),
            nodes=2,
        ),
    }
