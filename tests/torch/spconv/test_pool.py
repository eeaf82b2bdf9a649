"""Sparse max pooling, against dense pooling and the real spconv."""

import pytest

import onnx_bev
from tests.support import assert_same, stock
from tests.torch.spconv.test_layers import GRID, real, voxels  # noqa: F401

torch = pytest.importorskip("torch")
ours = onnx_bev.torch.spconv
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
WINDOWS = [(3, (2,)), (3, (3, 2, 1)), (2, ((3, 2), (1, 2), (1, 0), (2, 1))), (2, (1,))]


def pooled(library, axes, window, features, indices):
    layer = getattr(library, f"SparseMaxPool{axes}d")(*window)
    return layer(library.SparseConvTensor(features, indices, GRID[:axes], 2)).dense()


@pytest.mark.parametrize(("axes", "window"), WINDOWS)
def test_it_is_dense_pooling_from_zero(axes, window):
    features, indices = voxels(60, axes)
    features[::7] = torch.nan
    dense = ours.SparseConvTensor(features.nan_to_num(), indices, GRID[:axes], 2).dense()
    expected = getattr(torch.nn, f"MaxPool{axes}d")(*window)(dense).relu()
    assert torch.equal(pooled(ours, axes, window, features, indices), expected)


def test_each_of_equal_maxima_gets_the_whole_gradient():
    features = torch.tensor([[5.0, 0, -1], [5, -2, -1], [1, 0, -3]], requires_grad=True)
    indices = torch.tensor([[0, 0, 0], [0, 0, 1], [0, 1, 0]]).int()
    layers = ours.SparseSequential(ours.SparseMaxPool2d(2), torch.nn.LeakyReLU(1, inplace=True))
    layers(ours.SparseConvTensor(features, indices, [2, 2], 1)).features.sum().backward()
    assert features.grad.tolist() == [[1, 1, 0], [1, 0, 0], [0, 1, 0]]


class PoolAndBack(torch.nn.Module):
    def __init__(self, library):
        super().__init__()
        self.library = library
        self.layers = library.SparseSequential(
            library.SparseMaxPool3d(3, 2, 1, indice_key="pool"),
            torch.nn.BatchNorm1d(3),
            library.SparseInverseConv3d(3, 2, 3, "pool", bias=False),
        )

    def forward(self, features, indices):
        return self.layers(self.library.SparseConvTensor(features, indices, GRID, 2)).features


def test_an_inverse_layer_undoes_it_as_in_spconv(real):  # noqa: F811
    theirs, mine = PoolAndBack(real).eval(), PoolAndBack(ours).eval()
    mine.load_state_dict(theirs.state_dict())
    with torch.no_grad():
        assert_same([mine(*voxels(70))], [theirs(*voxels(70))])


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.slow
def test_it_exports_for_any_number_of_sites(dynamo, tmp_path):
    network, path = PoolAndBack(ours).eval(), tmp_path / "pool.onnx"
    onnx_bev.torch.export(network, [voxels(20), voxels(50)], path, dynamo=dynamo)
    for session in (onnx_bev.InferenceSession(path), stock(onnx_bev.lower(path))):
        for count in (0, 90):
            features, indices = voxels(count)
            feed = {"features": features.numpy(), "indices": indices.numpy()}
            assert_same(session.run(None, feed), [network(features, indices).detach()])
