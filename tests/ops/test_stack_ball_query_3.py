import io

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    generators,
    lowering_agrees,
    scattered_frames,
    seeded,
    torch,
)


@seeded
@given(generators, st.sampled_from([(0.25, 0.5), (0.5, 2.0), (1.0, 0.5), (1e-22, 1.0)]))
def test_hollow_balls(rng, radii):
    inputs = scattered_frames(rng)
    attrs = {"min_radius": radii[0], "max_radius": radii[1], "sample_num": 5}
    agree("StackBallQuery", inputs, attrs)
    lowering_agrees("StackBallQuery", inputs, **attrs)


def torch_calls():
    return {
        "dilated_ball_query": TorchCall(
            lambda xyz, centres: bev.ball_query(0.8, 1.6, 4, xyz, centres),
            lambda n: (torch.randn(2, 3 * n, 3), torch.randn(2, n, 3)),
        ),
    }


@pytest.mark.skipif(torch is None, reason="PyTorch is absent")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("min_radius", "opset"), [(0, 1), (0.5, 3)])
def test_an_export_needs_opset_3_only_for_a_hollow_ball(min_radius, opset):
    class Query(torch.nn.Module):
        def forward(self, xyz):
            return bev.ball_query(min_radius, 1, 4, xyz, xyz)

    file = io.BytesIO()
    torch.onnx.export(Query(), (torch.rand(1, 5, 3),), file, dynamo=False)
    imports = onnx.load_from_string(file.getvalue()).opset_import
    assert [item.version for item in imports if item.domain == "onnx_bev"] == [opset]


def first_hits_in_torch(points, centres, min_radius, max_radius, sample_num):
    """Every distance, as PointNet++ is written in plain PyTorch."""
    dx, dy, dz = (points[:, axis] - centres[:, axis, None] for axis in range(3))
    d2, inner, outer = dx * dx + dy * dy + dz * dz, *torch.tensor([min_radius, max_radius]) ** 2
    hit = (d2 < outer) & ((d2 == 0) | (d2 >= inner))
    keys = torch.where(hit, torch.arange(len(points), dtype=torch.int32), len(points))
    first = keys.topk(sample_num, largest=False).values
    return [torch.where(first < len(points), first, first[:, :1])]  # each centre hits itself


def benchmark():
    from tests.benchmarks import workloads
    from tests.benchmarks.harness import Row, lowered, ours
    from tests.support import assert_same

    points, centres = workloads.keypoints("KITTI")
    inputs = workloads.ball_inputs(points, centres)
    attrs = {"min_radius": 0.4, "max_radius": 0.8, "sample_num": 64}  # 3DSSD's widest first ball
    tensors = torch.from_numpy(points), torch.from_numpy(centres)
    peers = {
        "its lowering": lowered("StackBallQuery", inputs, attrs, threads=0),
        "plain PyTorch": lambda: first_hits_in_torch(*tensors, **attrs),
    }
    mine = ours("StackBallQuery", inputs, attrs)
    yield Row("Ball query, KITTI, from 0.4 to 0.8 m", mine, peers, 3, assert_same)
