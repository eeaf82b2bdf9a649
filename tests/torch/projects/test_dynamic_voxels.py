"""Dynamic voxelisation, DynamicScatter's gradient, and what stands in for `torch_scatter`."""

import importlib.util
from types import SimpleNamespace

import pytest

import onnx_bev
from tests.support import assert_same, example, python

torch = pytest.importorskip("torch")
bev = onnx_bev.torch

from onnx_bev.torch._adapt import torch_scatter  # noqa: E402
from onnx_bev.torch._projects.mmcv import operators  # noqa: E402
from onnx_bev.torch._projects.mmdetection3d import operators as mmdetection3d  # noqa: E402

SCATTER = torch_scatter.module(lambda: SimpleNamespace(scatter_sum=lambda *x: "real", other=7))


@pytest.mark.parametrize("index", [0, 1, 5])
def test_dynamic_cells_are_the_operators(index):
    points, size, bounds = map(torch.tensor, example("Voxelization", index)[1].inputs.values())
    _, cells, counts = bev.voxelization(points, size, bounds, len(points), 300)
    dynamic = torch.zeros(len(points), 3, dtype=torch.int32)
    operators.EXTENSIONS["mmcv._ext"]["dynamic_voxelize_forward"](points, size, bounds, dynamic)
    found = dynamic[(dynamic != -1).any(1)]
    assert sorted(found.tolist()) == sorted(cells.repeat_interleave(counts, 0).tolist())


def test_dynamic_voxelisation_needs_a_grid():
    with pytest.raises(onnx_bev.InputError, match=r"'voxel_size' has 0\.0"):
        bev.voxelization(torch.ones(1, 3), [1, 1, 0], [0, 0, 0, 1, 1, 1], -1)


@pytest.mark.parametrize(
    ("kind", "expected"), [("max", [0, 6, 0, 0]), ("mean", [2, 2, 2, 0]), ("sum", [6, 6, 6, 0])]
)
def test_gradients_with_a_tie_and_a_dropped_point(kind, expected):
    feats = torch.tensor([[-3.0], [0], [0], [0]], requires_grad=True)
    coors, grad = torch.tensor([[4], [4], [4], [-1]]), torch.tensor([[6.0]])
    bev.dynamic_scatter(feats, coors, kind)[0].backward(grad)
    assert feats.grad.flatten().tolist() == expected

    extension, filled = operators.EXTENSIONS["mmcv._ext"], torch.ones(4, 1)
    reduced, _, *groups = extension["dynamic_point_to_voxel_forward"](feats, coors, kind)
    extension["dynamic_point_to_voxel_backward"](filled, grad, feats, reduced, *groups, kind)
    assert filled.flatten().tolist() == expected


@pytest.mark.parametrize("kind", ["sum", "mean", "max"])
@pytest.mark.parametrize(("shape", "dim"), [((5,), -1), ((5, 3), 0), ((2, 5, 3), -2)])
@pytest.mark.parametrize("dim_size", [None, 6])
def test_torch_scatter_agrees_with_pytorch(kind, shape, dim, dim_size):
    src, index = torch.randn(shape), torch.tensor([3, 0, 3, 1, 3])
    zeros = src.index_select(dim, torch.zeros(dim_size or 4, dtype=torch.int64)) * 0
    places = index.expand_as(src.movedim(dim, -1)).movedim(-1, dim)
    expected = zeros.scatter_reduce(
        dim, places, src, kind.replace("max", "amax"), include_self=False
    )
    torch.testing.assert_close(SCATTER.scatter(src, index, dim, None, dim_size, kind), expected)


def test_torch_scatters_argmax_errors_and_other_calls():
    src, index = torch.tensor([-2.0, -1, -1, 5]), torch.tensor([0, 0, 0, 2])
    assert [x.tolist() for x in SCATTER.scatter_max(src, index)] == [[-1, 0, 5], [1, 4, 3]]
    assert SCATTER.scatter_add(src[:0], index[:0]).shape == (0,)
    for wrong, dim_size in ((index - 1, None), (index, 2), (index << 40, None)):
        with pytest.raises(onnx_bev.InputError, match="'index' has"):
            SCATTER.scatter_mean(src, wrong, dim_size=dim_size)
    assert (SCATTER.scatter_sum(index, index), SCATTER.other) == ("real", 7)


class Pillars(torch.nn.Module):
    def forward(self, points):
        keys, inverse = torch.unique((points[:, 0] * 5).int(), return_inverse=True, dim=0)
        centred = points - SCATTER.scatter_mean(points, inverse, dim=0)[inverse]
        return keys, SCATTER.scatter_max(centred, inverse, dim=0)[0]


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.slow
def test_unique_and_torch_scatter_export(dynamo, tmp_path):
    examples = [(torch.rand(n, 3) * n / 9,) for n in (9, 40)]
    bev.export(Pillars(), examples, tmp_path / "m.onnx", dynamo=dynamo)
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    for count in (0, 1, 300):
        points = torch.rand(count, 3) * 20
        assert_same(session.run(None, {"points": points.numpy()}), Pillars()(points))


@pytest.mark.skipif(importlib.util.find_spec("mmcv") is None, reason="needs mmcv-lite")
@pytest.mark.slow
def test_mmcvs_layers_export_for_any_points_and_frames(tmp_path):
    python(
        """
        import sys, torch, onnx_bev.torch as bev, onnx_bev
        from tests.support import assert_same
        bev.stand_in()
        from mmcv import ops

        class Network(torch.nn.Module):
            def forward(self, points):
                grid = [0.5] * 3, [0, 0, 0, 1, 1, 1.0]
                cells = ops.Voxelization(*grid, -1, -1)(points[:, 1:])
                coors = torch.cat([points[:, :1].int(), cells], 1)
                filled = points.new_zeros((points.size(0), 3), dtype=torch.int)
                ops.voxelize.ext_module.dynamic_voxelize_forward(points, *map(torch.tensor, grid), filled)
                return *ops.DynamicScatter(*grid, True)(points, coors), filled

        bev.export(Network(), [(torch.rand(n, 4),) for n in (5, 9)], sys.argv[1], dynamo=False)
        session = onnx_bev.InferenceSession(sys.argv[1])
        for count in (0, 1, 200):
            points = torch.rand(count, 4) * torch.tensor([3, 1.2, 1, 1])
            assert_same(session.run(None, {"points": points.numpy()}), Network()(points))
        assert Network()(points)[1][:, 0].unique_consecutive().tolist() == [0, 1, 2]
        """,
        tmp_path / "m.onnx",
        with_torch=True,
    )


def test_mmdetection3ds_encoders_find_each_points_voxel():
    replaced = mmdetection3d.REPLACEMENTS["mmdet3d.models.voxel_encoders.voxel_encoder"]
    coors = torch.tensor([[1, 0], [0, 5], [0, -1], [1, 0]])
    means = bev.dynamic_scatter(torch.tensor([[1.0], [7], [9], [3]]), coors, "mean")
    found = replaced["DynamicVFE.map_voxel_center_to_point"](None, coors, *means)
    assert found.flatten().tolist() == [2, 7, 0, 2]
