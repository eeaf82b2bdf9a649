"""`stand_in` changes how modules import, so each test runs in a child."""

import importlib.util

import pytest

from tests.support import python

torch = pytest.importorskip("torch")


@pytest.mark.skipif(importlib.util.find_spec("mmcv") is None, reason="needs mmcv-lite")
@pytest.mark.slow
def test_the_real_mmcv_lite(tmp_path):
    python(
        """
        import pkgutil, sys, onnx, pytest, torch, onnx_bev
        bev = onnx_bev.torch
        with pytest.raises(ImportError):
            import mmcv.ops
        replaced = bev.stand_in()
        assert bev.stand_in() == replaced and "mmcv.ops.knn.KNN" in replaced
        from mmcv import ops
        for name in replaced:
            assert not name.startswith("mmcv.ops") or pkgutil.resolve_name(name), name

        class Network(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.sampler, self.grouper = ops.PointsSampler([4]), ops.QueryAndGroup(0.6, 3)
                self.voxels = ops.Voxelization([0.5] * 3, [0, 0, 0, 1, 1, 1], 4)
                self.attention = ops.MultiScaleDeformableAttention(12, 2, 1, 2, batch_first=True)
                self.shapes, self.starts = torch.tensor([[2, 2]]), torch.tensor([0])

            def forward(self, xyz):
                planar = xyz.transpose(1, 2)
                centres = ops.gather_points(planar, self.sampler(xyz, None)).transpose(1, 2)
                groups = self.grouper(xyz, centres).transpose(1, 2).flatten(2)
                attended = self.attention(
                    torch.cat([groups, centres], 2), reference_points=centres[:, :, None, :2],
                    spatial_shapes=self.shapes, level_start_index=self.starts,
                )
                distances, idx = ops.three_nn(xyz, centres)
                spread = ops.three_interpolate(attended.transpose(1, 2), idx, distances)
                return spread, ops.knn(2, xyz), self.voxels(xyz[0])[0]

        bev.export(Network(), [(torch.rand(1, n, 3),) for n in (20, 50)], sys.argv[1])
        nodes = {node.op_type for node in onnx.load(sys.argv[1]).graph.node if node.domain}
        assert nodes == {"FurthestPointSampling", "StackBallQuery", "StackGroupPoints", "StackKnn",
                         "MultiScaleDeformableAttn", "Voxelization"}, nodes
        same, labels = torch.tensor([[0, 0, 1, 1.0]] * 3), torch.tensor([0, 0, 1])
        assert ops.batched_nms(same, torch.tensor([1.0, 3, 2]), labels, {"iou_threshold": 0.5})[1].tolist() == [1, 2]
        layer, image = ops.DeformConv2dPack(4, 2, 3, padding=1, groups=2), torch.rand(1, 4, 5, 6)
        torch.testing.assert_close(layer(image), torch.conv2d(image, layer.weight, padding=1, groups=2))
        assert ops.nms_bev(torch.tensor([[0, 0, 1, 1, 0.0]] * 2), torch.tensor([1.0, 2]), 0.5).tolist() == [1]
        line = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [3, 0, 0]]])
        assert ops.ball_query(2, 4, 3, line, line[:, :1]).tolist() == [[[0, 2, 0]]]
        assert ops.PointsSampler([2], ["F-FPS"])(line, torch.tensor([[[0.0, 9, 0]]])).tolist() == [[0, 1]]
        boxes = torch.tensor([[[0, 0, 0, 4, 1, 2, torch.pi / 4], [1, 1, 1, 1, 1, 1, 0]]])
        points = torch.tensor([[[1, 1, 1.5], [1, -1, 1], [0, 0, -0.5], [1.4, 0.6, 1.5]]])
        assert ops.points_in_boxes_all(points, boxes).tolist() == [[[1, 1], [0, 0], [0, 0], [0, 1]]]
        assert ops.points_in_boxes_part(points, boxes).tolist() == [[0, -1, -1, 1]]

        xyz = torch.rand(1, 9, 3)
        for name, call in {
            "roi_align_forward": lambda: ops.RoIAlign(2)(torch.ones(1, 1, 4, 4), torch.zeros(1, 5)),
        }.items():
            with pytest.raises(onnx_bev.Error, match=name):
                call()
        """,
        tmp_path / "m.onnx",
        with_torch=True,
    )


@pytest.mark.slow
def test_spconv_and_openpcdets_layout(tmp_path):
    """The package here only has OpenPCDet's names, with bodies that would fail."""
    folder = tmp_path / "pcdet/ops/pointnet2/pointnet2_stack"
    folder.mkdir(parents=True)
    classes = {
        "BallQuery": "ball_query",
        "ThreeNN": "three_nn",
        "StackFarthestPointSampling": "sample",
    }
    lines = [
        f"class {name}(torch.autograd.Function): pass\n{alias} = {name}.apply"
        for name, alias in classes.items()
    ]
    header = "import torch\nfrom . import pointnet2_stack_cuda as extension"
    (folder / "pointnet2_utils.py").write_text("\n".join([header, *lines]))
    python(
        """
        import importlib.util, sys, pytest, torch, onnx_bev.torch
        importlib.util.find_spec = lambda name, find=importlib.util.find_spec: name != "spconv" and find(name) or None
        onnx_bev.torch.stand_in()
        import spconv.pytorch as spconv
        from spconv.pytorch.conv import SparseConvolution
        from spconv.utils import VoxelGenerator
        assert sys.modules["spconv"].SubMConv3d is spconv.SubMConv3d  # as in spconv 1.x
        assert spconv is onnx_bev.torch.spconv and issubclass(spconv.SubMConv3d, SparseConvolution)
        assert VoxelGenerator([1] * 3, [0, 0, 0, 4, 4, 4], 2).generate([[1.5, 0, 0]])[1].tolist() == [[0, 0, 1]]

        from pcdet.ops.pointnet2.pointnet2_stack import pointnet2_utils as stack
        xyz, counts = torch.tensor([[x, 0.0, 0] for x in (0, 1, 5, 0, 2, 9)]), torch.tensor([3, 3])
        centres, ones = torch.tensor([[1.0, 0, 0], [7, 0, 0]]), torch.tensor([1, 1])
        idx, empty = stack.ball_query(0.5, 2, xyz, counts, centres, ones)
        assert (idx.tolist(), empty.tolist()) == ([[1, 1], [0, 0]], [False, True])
        assert stack.ThreeNN.apply(centres, ones, xyz, counts)[1].tolist() == [[1, 0, 2], [5, 4, 3]]
        assert stack.sample(xyz, counts, 2).tolist() == [0, 2, 3, 5]
        with pytest.raises(onnx_bev.Error, match="vector_pool_wrapper"):
            stack.extension.vector_pool_wrapper()
        """,
        cwd=tmp_path,
        with_torch=True,
    )


@pytest.mark.skipif(importlib.util.find_spec("spconv") is None, reason="needs spconv")
@pytest.mark.slow
def test_an_installed_spconv_gains_a_voxel_generator_without_a_dense_grid():
    python(
        """
        import onnx_bev.torch
        onnx_bev.torch.stand_in()
        from spconv.utils import Point2VoxelCPU3d, VoxelGenerator
        argoverse = VoxelGenerator([0.1, 0.1, 0.2], [-200, -200, -20, 200, 200, 20], 20)
        assert argoverse.generate([[199.95, 0.05, 19.9]])[1].tolist() == [[199, 2000, 3999]]
        """,
        with_torch=True,
    )


@pytest.mark.slow
def test_only_the_projects_see_what_is_made_up(tmp_path):
    (tmp_path / "pcdet").mkdir()
    (tmp_path / "pcdet/__init__.py").write_text(
        "from .version import __version__\nimport numpy as np, av2.utils.io, torch\n"
        "from nuscenes.nuscenes import NuScenes\nclass Mine(NuScenes): pass\n"
        "cells = torch.ones(1).cuda().numpy().astype(np.int)"
    )
    (tmp_path / "pcdet/needy.py").write_text("import easydict")
    python(
        """
        import importlib.util, sys, numpy as np, pytest, onnx_bev.torch
        sys.modules["easydict"] = None
        onnx_bev.torch.stand_in()
        import pcdet
        assert pcdet.cells.tolist() == [1] and pcdet.__version__
        with pytest.raises(onnx_bev.Error, match="av2.utils.io.read was called, but av2 is not installed"):
            pcdet.av2.utils.io.read()
        with pytest.raises(onnx_bev.Error, match="nuscenes is not installed"):
            pcdet.Mine()
        with pytest.raises(ModuleNotFoundError, match="easydict"):
            import pcdet.needy
        assert not importlib.util.find_spec("av2") and not importlib.util.find_spec("nuscenes")
        assert not hasattr(np, "int")
        """,
        cwd=tmp_path,
        with_torch=True,
    )
