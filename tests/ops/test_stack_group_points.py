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
    ints,
    seeded,
    torch,
)


@seeded
@given(generators, counts, st.integers(0, 5), st.integers(0, 5))
def test_grouping(rng, points, c, samples):
    balls = rng.integers(6, size=len(points))
    limits = np.repeat(np.array(points, "i8"), balls)[:, None]
    indices = (rng.random((len(limits), samples)) * limits).astype("i4")
    indices[:, :1][((limits == 0) | (rng.random(limits.shape) < 0.2))[:, : min(samples, 1)]] = -1
    inputs = {"features": cloud(rng, sum(points), c), "features_batch_cnt": np.array(points, "i8")}
    agree("StackGroupPoints", {**inputs, "indices": indices, "indices_batch_cnt": balls}, {})


def torch_calls():
    return {
        "grouping": TorchCall(
            bev.grouping_operation,
            lambda n: (
                torch.randn(n, 2),
                torch.cat([ints(3, n, 4), torch.tensor([[-1, 0, 0, 0]])]),
                frame_counts(n),
                frame_counts(n + 1),
            ),
            differentiable=True,
        ),
        "gather": TorchCall(
            bev.gather_points,
            lambda n: (torch.randn(2, 3, n), ints(n, 2, n + 1)),
            differentiable=True,
        ),
    }
