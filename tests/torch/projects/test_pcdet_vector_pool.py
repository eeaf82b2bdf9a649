"""What OpenPCDet's vector pooling does around our operators."""

import pytest

import onnx_bev

torch = pytest.importorskip("torch")
from onnx_bev.torch._projects.openpcdet import vector_pool as pcdet_vector_pool  # noqa: E402

XYZ, COUNTS = torch.tensor([[x, 0, 0] for x in (50, 0.25, 0.75)]), torch.tensor([1, 2])
CENTRES, CENTRE_COUNTS = torch.zeros(2, 3), torch.tensor([1, 1])


def pool(features, channels=1, use_xyz=1, pooling_type=0):
    inputs = (XYZ, COUNTS, features, CENTRES, CENTRE_COUNTS)
    return pcdet_vector_pool.pool(*inputs, 2, 1, 1, 1.0, channels, use_xyz, 9, -1, 0, pooling_type)


@pytest.mark.parametrize(
    ("pooling_type", "result", "shares"), [(0, 22, [0, 0.5, 0.5]), (1, 10, [0, 1, 0])]
)
def test_groups_of_channels_are_reduced_and_all_get_the_gradient(pooling_type, result, shares):
    features = torch.tensor([[7.0, 7], [1, 10], [3, 30]], requires_grad=True)
    pooled, offsets, _, _ = pool(features, pooling_type=pooling_type)
    assert pooled.tolist() == [[0, 0], [0, result]]
    assert offsets.any() and not offsets.requires_grad
    pooled.sum().backward()
    assert features.grad.T.tolist() == [shares, shares]


def test_offsets_are_zero_without_use_xyz():
    _, offsets, _, counts = pool(torch.ones(3, 1), use_xyz=0)
    assert (offsets.tolist(), counts.tolist()) == ([[0] * 6] * 2, [[0, 0], [0, 2]])


def test_bad_arguments():
    with pytest.raises(onnx_bev.InputError, match=r"the 3 channels .* no multiple"):
        pool(torch.ones(3, 3), channels=2)
    with pytest.raises(onnx_bev.InputError, match="'pooling_type' is 2"):
        pool(torch.ones(3, 1), pooling_type=2)


@pytest.mark.parametrize(
    ("nsample", "rows", "lengths"), [(-1, [2, 1, 2], [0.25, 0.75, 0.25]), (1, [1] * 3, [0.75] * 3)]
)
def test_three_nn_counts_through_frames_and_repeats_the_nearest(nsample, rows, lengths):
    queries = torch.tensor([[[1.0, 0, 0]]] * 2)
    inputs = (XYZ, COUNTS, CENTRES, queries, CENTRE_COUNTS)
    distances, idx, _ = pcdet_vector_pool.three_nn(*inputs, 0.5, nsample, 0, 9, 1, 2.0)
    assert idx.tolist() == [[[-1] * 3], [rows]]
    assert distances.tolist() == [[[torch.inf] * 3], [lengths]]
