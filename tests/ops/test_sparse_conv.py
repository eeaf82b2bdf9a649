from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from onnx_bev import functional
from onnx_bev._compute import nonzeros
from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    channels,
    generators,
    seeded,
    torch,
)

wide = st.sampled_from([64, 128, 192])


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


@settings(seeded, max_examples=20)
@given(generators, st.sampled_from([0, 1, 900]), wide, wide, st.sampled_from([0, 0.05, 0.5]))
def test_skipping_zeros_changes_no_bit(rng, sites, inputs, outputs, share):
    features = rng.standard_normal((20, inputs), "f4") * (rng.random((20, inputs)) < share)
    features[rng.integers(20), rng.integers(inputs)] = rng.choice([1, np.nan])
    arrays = {
        "features": features,
        "neighbors": rng.integers(-9, 20, (sites, 3), "i4").clip(-1),
        "weight": rng.standard_normal((outputs, 1, 3, inputs), "f4"),
        "bias": rng.random(outputs, "f4"),
    }
    agree("SparseConv", arrays, {})
    assert nonzeros.masks_if_sparse(features) is not None
    skipping = functional.sparse_conv(*arrays.values())
    with mock.patch.object(nonzeros, "_HIGHEST_SHARE", 0):
        np.testing.assert_array_equal(skipping, functional.sparse_conv(*arrays.values()))


def test_zero_times_an_infinite_weight_is_nan():
    weight = np.ones((64, 1, 1, 64), "f4")
    weight[5, 0, 0, 9] = np.inf
    y = functional.sparse_conv(np.zeros((1, 64), "f4"), np.zeros((1, 1), "i4"), weight)
    assert np.isnan(y[0]).nonzero()[0].tolist() == [5]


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
