"""Importing `mx_driving` and `torch_npu` changes PyTorch, so each test runs in a child."""

import importlib.util

import pytest

from tests.support import python


@pytest.mark.slow
def test_a_model_written_for_an_npu_runs_and_exports(tmp_path):
    python(
        """
        import io, sys, onnx, pytest, torch, onnx_bev.torch
        onnx_bev.torch.stand_in()
        import torch_npu
        with pytest.raises(AssertionError, match="CUDA"):
            torch.zeros(1, device="cuda")
        from torch_npu.contrib import transfer_to_npu
        from torch_npu.npu.amp.autocast_mode import autocast
        from torch.npu.amp import custom_fwd
        import mx_driving, mx_driving.fused, mx_driving.spconv as spconv
        from mx_driving.modules.voxelization import Voxelization
        from mx_driving.ops.furthest_point_sampling import furthest_point_sampling
        from mx_driving.patcher import default_patcher, default_patcher_builder

        torch.npu.set_compile_mode(jit_compile=False)
        torch.npu.config.allow_internal_format = False
        torch.cuda.set_device(0)
        default_patcher.apply()
        assert not torch.npu.is_available() and torch_npu.npu is torch.npu
        assert mx_driving.ops.knn.knn is mx_driving.common.knn is mx_driving.knn

        class Network(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.voxels = Voxelization([0.5] * 3, [0, 0, 0, 1, 1, 1], 4)
                self.layer = spconv.SubMConv3d(3, 2, 3)

            @custom_fwd(cast_inputs=torch.float32)
            def forward(self, points):
                count, voxels, cells, _ = self.voxels(points.npu())
                frames = torch.zeros(count, 1, dtype=torch.int32, device="npu:0")
                sites = torch.cat([frames, cells.to("npu")], 1)
                with autocast(), torch.autocast("npu", dtype=torch.float16):
                    grid = self.layer(spconv.SparseConvTensor(voxels.sum(1), sites, [2] * 3, 1)).dense()
                xyz = points[None].to(torch.device("npu", 0)) + torch.ones(3, device="cuda").cuda()
                return grid, mx_driving.point.npu_group_points(xyz.mT, furthest_point_sampling(xyz, 2)[None])

        with default_patcher_builder.build():
            network = Network().npu().to("npu:0").to(device=torch.device("cuda"))
        saved = io.BytesIO()
        torch.save(network.state_dict(), saved)
        network.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), map_location="npu:0"))
        for dynamo in (False, True):
            onnx_bev.torch.export(network, [(torch.rand(n, 3),) for n in (3, 50)], sys.argv[1], dynamo=dynamo)
            nodes = {node.op_type for node in onnx.load(sys.argv[1]).graph.node if node.domain}
            assert nodes == {"Voxelization", "SparseNeighbors", "SparseConv", "FurthestPointSampling", "StackGroupPoints"}

        from mx_driving.detection import border_align
        for name, call in {
            "mx_driving.radius": mx_driving.radius,
            "mx_driving._C.knn": mx_driving._C.knn,
            "mx_driving.detection.border_align": border_align,
            "torch_npu.npu_rms_norm": torch_npu.npu_rms_norm,
            "torch_npu.optim.NpuFusedAdamW": torch_npu.optim.NpuFusedAdamW,
        }.items():
            with pytest.raises(onnx_bev.Error, match=f"{name} is not supported"):
                call()
        """,
        tmp_path / "m.onnx",
        with_torch=True,
    )


@pytest.mark.skipif(importlib.util.find_spec("mmengine") is None, reason="needs mmengine")
@pytest.mark.slow
def test_pytorch_is_unchanged_until_the_user_imports_them():
    python(
        """
        import sys, torch, onnx_bev.torch
        from torch.overrides import TorchFunctionMode, has_torch_function
        onnx_bev.torch.stand_in()
        import mmengine.device  # which tries to import torch_npu
        assert "torch_npu" not in sys.modules and not hasattr(torch, "npu")
        assert not has_torch_function([torch.ones(1)])

        class Counting(TorchFunctionMode):
            calls = 0
            def __torch_function__(self, function, types, args=(), kwargs=None):
                self.calls += 1
                return function(*args, **kwargs or {})

        with torch.device("cpu"), Counting() as counting:  # as for an import inside `forward`
            import mx_driving
        calls = counting.calls
        assert torch.ones(1, device="npu").npu().device.type == "cpu" and counting.calls == calls
        assert mmengine.device.get_device() == "cpu"
        assert torch.device(torch.npu.current_device()) == torch.device("cpu")
        torch._dynamo.trace_rules.get_torch_obj_rule_map.__wrapped__()  # as its first import does
        """,
        with_torch=True,
    )
