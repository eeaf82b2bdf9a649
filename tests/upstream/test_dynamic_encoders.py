"""Both projects' own encoders of dynamic voxels export, for any number of points."""

import os

import pytest

from tests.support import python
from tests.upstream.support import needs_pcdet

pytest.importorskip("torch")

PROOF = """
        def sweep(count):
            return torch.rand(count, 5) * torch.tensor([0, 9, 9, 2, 1])

        bev.export(Encoder().eval(), [(sweep(n),) for n in (50, 400)], sys.argv[1], dynamo=False)
        for session in (onnx_bev.InferenceSession(sys.argv[1]), stock(onnx_bev.lower(sys.argv[1]))):
            for points in (torch.ones(1, 5) * (torch.arange(5) > 0), sweep(3000)):
                with torch.no_grad():
                    assert_same(session.run(None, {"points": points.numpy()}), Encoder()(points))
"""


@needs_pcdet
@pytest.mark.parametrize(
    "name", ["DynMeanVFE", "DynPillarVFE", "DynamicPillarVFESimple2D", "DynamicVoxelVFE"]
)
def test_openpcdet(name, tmp_path):
    code = """
        import sys, numpy as np, torch, onnx_bev, onnx_bev.torch as bev
        from tests.support import assert_same, stock
        sys.path.append(sys.argv[3])
        bev.stand_in()
        from easydict import EasyDict
        from pcdet.models.backbones_3d import vfe

        settings = EasyDict(USE_NORM=True, WITH_DISTANCE=False, USE_ABSLOTE_XYZ=True, NUM_FILTERS=[8, 8])
        grid = [0.5, 0.5, 1], np.array([16, 16, 2]), np.float32([0, 0, 0, 8, 8, 2])
        layer = vfe.__all__[sys.argv[2]](settings, 4, *grid)

        class Encoder(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = layer.eval()

            def forward(self, points):
                batch = self.layer({"points": points, "batch_size": 1})
                kind = "voxel" if "voxel_coords" in batch else "pillar"
                return batch[f"{kind}_features"], batch[f"{kind}_coords"]
    """
    python(code + PROOF, tmp_path / "m.onnx", name, os.environ["PCDET"], with_torch=True)


@pytest.mark.parametrize("name", ["DynamicVFE", "DynamicPillarFeatureNet"])
def test_mmdetection3d(name, tmp_path):
    code = """
        import sys, torch, onnx_bev, onnx_bev.torch as bev
        from tests.support import assert_same, stock
        bev.stand_in()
        from mmdet3d.models.data_preprocessors import voxelize
        from mmdet3d.models import voxel_encoders

        size, bounds = [0.5, 0.5, 2], [0, 0, 0, 8, 8, 2]
        layer = getattr(voxel_encoders, sys.argv[2])(4, [8, 8], False, True, True, size, bounds)

        class Encoder(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = layer.eval()

            def forward(self, points):
                cells = voxelize.VoxelizationByGridShape(bounds, -1, size)(points[:, 1:])
                coors = torch.nn.functional.pad(cells, (1, 0))
                means = voxelize.DynamicScatter3D(size, bounds, True)(points, coors)
                mapped = voxelize.dynamic_scatter_3d(points, cells, "sum", True)
                return *self.layer(points[:, 1:], coors), *means, *mapped
    """
    python(code + PROOF, tmp_path / "m.onnx", name, with_torch=True)
