import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    channels,
    generators,
    ints,
    seeded,
    torch,
)
from tests.support import example

GRID = (2, 2, 2, 3, 3)


def random_call(rng, points, c, with_depth, by_cell):
    grid = dict(zip("bdhwc", [*rng.integers(1, 4, 4).tolist(), c], strict=True))
    grad_out = rng.standard_normal(list(grid.values()), "f4")
    ranks = rng.integers(grad_out.size // c, size=points, dtype="i4")
    inputs = {"feat": rng.standard_normal((2, 3, 2, c) if with_depth else (points, c), "f4")}
    if with_depth:
        inputs["depth"] = rng.random(30, "f4")
        inputs["ranks_depth"], inputs["ranks_feat"] = (
            rng.integers(n, size=points, dtype="i4") for n in (30, 12)
        )
    inputs["ranks_bev"] = np.sort(ranks) if by_cell else ranks
    return inputs, grid, grad_out


calls = st.builds(
    random_call, generators, st.integers(0, 400), channels, st.booleans(), st.booleans()
)


@seeded
@given(calls)
def test_pooling(call):
    inputs, grid, _ = call
    agree("BEVPoolV3", inputs, grid)
    agree("BEVPoolV3", inputs, grid, earlier={**inputs, "ranks_bev": inputs["ranks_bev"] // 2})


def test_pooling_into_a_grid_larger_than_the_cache():
    _, case = example("BEVPoolV3", 2)
    inputs = {**case.inputs, "ranks_bev": case.inputs["ranks_bev"] * 1000}
    agree("BEVPoolV3", inputs, {**case.attrs, "h": 250, "w": 200})


def pooling(n):
    depth, feat = torch.rand(1, 2, 3, 2, 2), torch.randn(1, 2, 2, 3, 2).transpose(3, 4)
    return depth, feat, ints(24, n), ints(8, n), ints(24, n)


def intervals(n):
    *inputs, ranks_bev = pooling(n)
    lengths = ranks_bev.unique(return_counts=True)[1]
    return (
        *inputs,
        ranks_bev.sort().values.int(),
        (lengths.cumsum(0) - lengths).int(),
        lengths.int(),
    )


def coordinates(n):
    return torch.randn(n, 3), torch.stack([ints(size, n) for size in (2, 3, 2, 2)], 1)


def omitted_attributes(case):
    return {"with_depth": "depth" in case.inputs}


def torch_calls():
    return {
        "bev_pool_v3": TorchCall(
            lambda *x: bev.bev_pool_v3(*x, (*GRID[:4], x[1].shape[-1])),
            pooling,
            differentiable=True,
        ),
        "bev_pool_v2": TorchCall(
            lambda *x: bev.bev_pool_v2(*x[:5], GRID, *x[5:]), intervals, differentiable=True
        ),
        "bev_pool": TorchCall(
            lambda *x: bev.bev_pool(*x, *GRID[:4]), coordinates, differentiable=True
        ),
    }
