"""onnx_bev.torch.spconv, against the real spconv on one thread."""

import io

import numpy as np
import pytest

import onnx_bev
from tests.support import assert_same, stock

torch = pytest.importorskip("torch")
ours = onnx_bev.torch.spconv
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
GRID = [7, 9, 8]


@pytest.fixture
def real():
    """spconv's CPU build can give wrong sums on several threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield pytest.importorskip("spconv.pytorch")
    torch.set_num_threads(threads)


def voxels(count, axes=3):
    torch.manual_seed(count)
    shape = (2, *GRID[:axes])
    cells = np.unravel_index(torch.randperm(int(np.prod(shape)))[:count].numpy(), shape)
    return torch.randn(count, 3), torch.tensor(np.column_stack(cells), dtype=torch.int32)


class UNet(torch.nn.Module):
    def __init__(self, library, axes=3):
        super().__init__()
        kinds = ("SubMConv", "SparseConv", "SparseInverseConv")
        submanifold, regular, inverse = (getattr(library, f"{kind}{axes}d") for kind in kinds)
        self.library, self.grid = library, GRID[:axes]
        self.stem = library.SparseSequential(
            submanifold(3, 4, 3, padding=1, indice_key="fine"),
            torch.nn.BatchNorm1d(4),
            torch.nn.ReLU(),
            submanifold(4, 5, 1),
        )
        self.middle = library.SparseSequential(
            regular(5, 6, 3, 2, (0, 1, 1)[:axes], indice_key="down"),
            torch.nn.BatchNorm1d(6),
            submanifold(6, 6, 3, stride=2, dilation=2, bias=False),
            regular(6, 2, 1),
            inverse(2, 5, 3, "down"),
            submanifold(5, 5, 3, indice_key="fine"),
        )

    def forward(self, features, indices):
        skip = self.stem(self.library.SparseConvTensor(features, indices, self.grid, 2))
        return (self.middle(skip) + skip).dense()


@pytest.mark.parametrize("axes", [2, 3])
def test_a_state_dict_of_spconvs_gives_its_results(axes, real):
    inputs = voxels(60, axes)
    theirs, mine = UNet(real, axes), UNet(ours, axes)
    mine.load_state_dict(theirs.state_dict())
    with torch.no_grad():  # both stay in training mode, as spconv refuses a bias in the other
        assert_same([mine(*inputs)], [theirs(*inputs)])


def test_gradients_are_those_of_a_dense_convolution():
    features, indices = voxels(60)
    layer = ours.SparseConv3d(3, 4, 3, 2, 1, bias=False)
    x = ours.SparseConvTensor(features.requires_grad_(), indices, GRID, 2)
    dense = torch.conv3d(x.dense(), layer.weight.movedim(-1, 1), None, 2, 1)
    grads = (
        torch.autograd.grad(y.square().sum(), [features, layer.weight])
        for y in (layer(x).dense(), dense)
    )
    assert_same(*grads)


@pytest.mark.parametrize("dynamo", [False, True])
def test_export_shares_tables_and_takes_any_number_of_voxels(dynamo):
    network, names, file = (
        UNet(ours).eval().requires_grad_(False),
        ["features", "indices"],
        io.BytesIO(),
    )
    if dynamo:
        shapes = [{0: torch.export.Dim.DYNAMIC}] * 2
        model = torch.onnx.export(
            network, voxels(20), input_names=names, dynamic_shapes=shapes
        ).model_proto
    else:
        axes = {name: {0: "N"} for name in names}
        torch.onnx.export(
            network, voxels(20), file, input_names=names, dynamic_axes=axes, dynamo=False
        )
        model = onnx_bev.convert(file.getvalue())
    assert [node.op_type for node in model.graph.node].count("SparseNeighbors") == 3
    for session in (onnx_bev.InferenceSession(model), stock(onnx_bev.lower(model))):
        for inputs in (voxels(0), voxels(1), voxels(90)):
            feed = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
            assert_same(session.run(None, feed), [network(*inputs)])


def test_a_table_is_not_reused_after_the_indices_change():
    features, indices = voxels(60)
    layer, x = ours.SubMConv3d(3, 3, 3), ours.SparseConvTensor(features, indices, [20] * 3, 2)
    layer(x)
    x.indices[:, 1:] *= 2
    assert torch.equal(
        layer(x).features, layer(ours.SparseConvTensor(features, indices, [20] * 3, 2)).features
    )


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: ours.SparseMaxPool3d(2), "SparseMaxPool3d"),
        (lambda: ours.SparseConvTranspose2d(1, 1, 3), "SparseConvTranspose2d"),
        (lambda: ours.SubMConv3d(2, 2, 3, groups=2), "groups"),
        (lambda: ours.conv.SparseConvolution(3, 1, 1, transposed=True), "transposed"),
        (
            lambda: ours.SubMConv3d(3, 1, 2)(ours.SparseConvTensor(*voxels(5), GRID, 2)),
            "must be odd",
        ),
        (
            lambda: ours.SparseInverseConv3d(3, 1, 3, "x")(
                ours.SparseConvTensor(*voxels(5), GRID, 2)
            ),
            "indice_key 'x'",
        ),
    ],
)
def test_what_is_not_supported_is_named(make, name):
    with pytest.raises(onnx_bev.Error, match=name):
        make()
