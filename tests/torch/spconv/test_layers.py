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
        (lambda: ours.SparseAvgPool3d(2), "SparseAvgPool3d"),
        (lambda: ours.pool.SparseMaxPool(3, subm=True), "subm"),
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


def sparse(count, library=ours):
    return library.SparseConvTensor(*voxels(count), GRID, 2)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("None_", torch.clone),
        ("ReLU", torch.relu),
        ("Sigmoid", torch.sigmoid),
        ("LeakyReLU", torch.nn.LeakyReLU(0.2)),
    ],
)
def test_a_fused_activation_is_applied_whenever_it_is_set(name, function):
    act_type = getattr(pytest.importorskip("cumm.tensorview").gemm.Activation, name)
    x, late = sparse(30), ours.SparseConv3d(3, 4, 3).requires_grad_(False)
    expected = function(late(x).features)
    early = ours.SparseConv3d(3, 4, 3, act_type=act_type, act_alpha=0.2).requires_grad_(False)
    early.load_state_dict(late.state_dict())
    late.act_type, late.act_alpha = act_type, 0.2
    assert_same([early(x).features, late(x).features], [expected] * 2)


@pytest.mark.parametrize(
    ("kernel", "option", "value"),
    [(3, "act_type", "Tanh"), (1, "act_type", "ReLU"), (3, "transposed", True), (3, "groups", 3)],
)
def test_an_option_that_is_set_late_is_refused_too(kernel, option, value):
    layer = ours.SparseConv3d(3, 3, kernel)
    setattr(layer, option, value)
    with pytest.raises(onnx_bev.Error, match=option):
        layer(sparse(5))


def test_a_residual_is_added_as_in_spconv(real):
    theirs, mine = real.SubMConv3d(3, 3, 3), ours.SubMConv3d(3, 3, 3)
    mine.load_state_dict(theirs.state_dict())
    with torch.no_grad():
        expected = theirs(sparse(40, real), sparse(40, real)).features
        assert_same([mine(sparse(40), sparse(40)).features], [expected])
    with pytest.raises(onnx_bev.Error, match="add_input"):
        ours.SubMConv3d(3, 3, 1)(sparse(4), sparse(4))


def test_an_inverse_layer_returns_the_cells_that_the_regular_layer_saw():
    x = sparse(20)
    y = ours.SparseConv3d(3, 3, 3, 2, 1, indice_key="a")(x)
    x.indices, x.spatial_shape[0] = x.indices * 2, 99
    inverse = ours.SparseInverseConv3d(3, 3, 3, "a")
    back = inverse(y)
    assert torch.equal(back.indices, sparse(20).indices) and back.spatial_shape == GRID
    y.features, y.indices = y.features.repeat(2, 1), y.indices.repeat(2, 1)
    with pytest.raises(onnx_bev.InputError, match="the layer with the indice_key 'a' gave"):
        inverse(y)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(
    "use",
    [
        ours.SubMConv3d(3, 3, 3),
        ours.SparseConv3d(3, 3, 3),
        ours.SubMConv3d(3, 3, 1),
        ours.SparseConvTensor.dense,
        ours.sparse_add,
    ],
)
def test_features_need_a_row_for_each_cell(use, rows):
    with pytest.raises(onnx_bev.InputError, match=f"has {rows} rows, but 'indices' has 5"):
        use(sparse(5).replace_feature(torch.ones(rows, 3)))


def test_a_tensors_small_methods():
    x = ours.SubMConv3d(3, 3, 3, indice_key="a")(sparse(9))
    some = x.minus().select_by_index(torch.tensor([4, 2]))
    assert torch.equal(some.features, -x.features[[4, 2]])
    assert torch.equal(some.indices, x.indices[[4, 2]])
    assert some.find_indice_pair("a") is None and x.find_indice_pair("a").is_subm


def test_sparse_add_is_spconvs(real):
    def terms(library):
        features, indices = voxels(50)
        repeated = library.SparseConvTensor(features.repeat(2, 1), indices.repeat(2, 1), GRID, 2)
        return sparse(300, library), sparse(200, library), repeated

    mine, theirs = ours.sparse_add(*terms(ours)), real.functional.sparse_add(*terms(real))
    assert_same([mine.indices, mine.features], [theirs.indices, theirs.features.detach()])
    with pytest.raises(onnx_bev.InputError, match="differ"):
        ours.sparse_add(sparse(3), ours.SparseConvTensor(*voxels(3), [9, 9, 9], 2))


def test_an_inverse_layer_can_follow_a_sum_that_adds_no_cell():
    y = ours.SparseConv3d(3, 3, 3, 2, 1, indice_key="a")(sparse(20))
    zeros = y.select_by_index(torch.tensor([3, 1])).replace_feature(torch.zeros(2, 3))
    inverse = ours.SparseInverseConv3d(3, 3, 3, "a")
    assert torch.equal(inverse(ours.sparse_add(zeros, y)).features, inverse(y).features)


# The range along x is 4.5 cells.
VOXELISER = ([0.25, 0.2, 0.5], [0, -0.2, 0, 1.125, 1, 1], 4, 30, 3)


def cloud(count):
    torch.manual_seed(count)
    return torch.rand(count, 4) * 1.6 - 0.3


def test_point_to_voxel_is_spconvs(real):
    theirs = pytest.importorskip("spconv.pytorch.utils").PointToVoxel(*VOXELISER)
    mine = ours.utils.PointToVoxel(*VOXELISER)
    for member in ("vsize", "grid_size", "grid_stride", "coors_range"):
        assert getattr(mine, member) == getattr(theirs, member)
    for points in (cloud(20), cloud(900)):
        results = mine.generate_voxel_with_id(points)
        assert_same(results, theirs.generate_voxel_with_id(points))
        arguments = results[0], results[3], 7
        expected = real.utils.gather_features_by_pc_voxel_id(*arguments)
        assert torch.equal(ours.utils.gather_features_by_pc_voxel_id(*arguments), expected)


def test_a_voxel_can_be_padded_with_its_mean():
    points = torch.tensor([[0.1, 0.1, 0.1, 2], [0.2, 0.1, 0.3, 4]])
    voxels, _, _ = ours.PointToVoxel(*VOXELISER)(points, empty_mean=True)
    assert_same([voxels[0]], [torch.cat([points, points.mean(0, keepdim=True)])])


class TwoClouds(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.voxeliser = ours.PointToVoxel(*VOXELISER)
        self.layers = ours.SparseSequential(
            ours.SubMConv3d(4, 2, 3, act_type="ReLU"), torch.nn.BatchNorm1d(2)
        )

    def sparse(self, points):
        voxels, cells, _, ids = self.voxeliser.generate_voxel_with_id(points, empty_mean=True)
        indices = torch.cat([torch.zeros_like(cells[:, :1]), cells], 1)
        return ours.SparseConvTensor(voxels.sum(1), indices, self.voxeliser.grid_size, 1), ids

    def forward(self, points):
        (x, ids), (shifted, _) = self.sparse(points), self.sparse(points + 0.3)
        y = self.layers(ours.sparse_add(x, shifted))
        return y.features, y.indices, ours.gather_features_by_pc_voxel_id(x.features, ids)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.slow
def test_voxelising_and_adding_export_for_any_number_of_points(dynamo, tmp_path):
    network, path = TwoClouds().eval().requires_grad_(False), tmp_path / "m.onnx"
    onnx_bev.torch.export(network, [(cloud(40),), (cloud(70),)], path, dynamo=dynamo)
    session = onnx_bev.InferenceSession(path)
    for points in (cloud(0), cloud(1), cloud(900)):
        assert_same(session.run(None, {"points": points.numpy()}), network(points))
