"""Streamlined files give PyTorch's results, on inputs that the trace never saw."""

import collections

import pytest

import onnx_bev
from tests.support import assert_same

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from onnx_bev._passes.files.loading import load  # noqa: E402
from onnx_bev._passes.streamlining import streamline  # noqa: E402
from onnx_bev.torch._projects.openpcdet import operators as pcdet  # noqa: E402


class Pillars(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(2, 5, bias=False), nn.BatchNorm1d(5)

    def forward(self, points):
        x = self.linear(points.reshape(-1, 3, 2))
        return self.norm(x.permute(0, 2, 1)).permute(0, 2, 1).relu().max(1).values


class Cells(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.length = length
        self.layers = nn.Sequential(nn.Conv1d(6 // length, 4, 1), nn.ReLU(), nn.Conv1d(4, 2, 1))

    def forward(self, points):
        return self.layers(points.reshape(-1, 6 // self.length, self.length))


class Balls(nn.Module):
    """Set abstraction over two frames, in which some balls are empty."""

    def __init__(self, pool):
        super().__init__()
        self.pool = pool
        self.layers = nn.Sequential(
            *(nn.Conv2d(6, 4, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU()), nn.Conv2d(4, 2, 1)
        )

    def forward(self, points):
        xyz, centres = points[:, :3], points[:6, :3] * 1.5
        counts = torch.tensor([4, points.shape[0] - 4], dtype=torch.int32)
        centre_counts = torch.tensor([2, 4], dtype=torch.int32)
        idx, is_empty = pcdet._ball_query(0.4, 5, xyz, counts, centres, centre_counts)
        offsets = pcdet._grouping(xyz, counts, idx, centre_counts) - centres[:, :, None]
        features = pcdet._grouping(points[:, 3:], counts, idx, centre_counts)
        offsets[is_empty] = features[is_empty] = 0
        return self.pool(self.layers(torch.cat([offsets, features], 1).permute(1, 0, 2)[None]))


@pytest.mark.parametrize(
    ("make", "is_rewritten"),
    [
        (Pillars, True),
        (lambda: Cells(1), True),
        (lambda: Cells(2), False),
        (lambda: Balls(nn.MaxPool2d([1, 5])), True),
        (lambda: Balls(lambda x: x.max(-1).values), True),
        (lambda: Balls(nn.MaxPool2d([1, 2])), False),
        (lambda: Balls(lambda x: x.max(2).values), False),
        (lambda: Balls(nn.AvgPool2d([1, 5])), False),
    ],
)
def test_results_stay(make, is_rewritten, tmp_path):
    torch.manual_seed(0)
    network, path = make().eval().requires_grad_(False), tmp_path / "m.onnx"
    for tensor in (*network.parameters(), *network.buffers()):
        if tensor.dim() == 1:
            tensor.uniform_(0.5, 2)
    onnx_bev.torch.export(network, [(torch.rand(n, 6),) for n in (9, 20)], path, dynamo=False)
    loaded = load(path)
    streamline(loaded)

    counts = collections.Counter(node.op_type for node in loaded.model.graph)
    assert (counts["Conv"] + counts["BatchNormalization"] == 0) == is_rewritten
    points = torch.rand(50, 6)
    results = onnx_bev.InferenceSession(loaded.to_proto()).run(None, {"points": points.numpy()})
    assert_same(results, [network(points)])
