from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    channels,
    generators,
    seeded,
    torch,
)


@seeded
@given(generators, st.sampled_from([0, 1, 7, 900]), channels, channels, st.booleans())
def test_sparse_conv(rng, sites, inputs, outputs, with_bias):
    taps, emptiness = rng.integers(1, 6), rng.choice([1, 20, 2000])
    arrays = {
        "features": rng.standard_normal((20, inputs), "f4"),
        "neighbors": rng.integers(-emptiness, 20, (sites, taps), "i4").clip(-1),
        "weight": rng.standard_normal((outputs, 1, taps, inputs), "f4"),
    }
    agree("SparseConv", arrays | ({"bias": rng.random(outputs, "f4")} if with_bias else {}), {})


def sparse_layer(n):
    cells = torch.randperm(60)[:n]
    indices = torch.stack([cells // 30, cells // 6 % 5, cells % 6], 1)
    return indices, torch.randn(n, 2), torch.randn(3, 3, 2, 2), torch.randn(3)


def convolved(indices, features, *parameters):
    table, _ = bev.sparse_neighbors(
        indices, spatial_shape=[5, 6], kernel_shape=[3, 2], strides=[2, 1]
    )
    return bev.sparse_conv(features, table, *parameters)


def torch_calls():
    return {
        "sparse": TorchCall(convolved, sparse_layer, nodes=2, differentiable=True),
    }
