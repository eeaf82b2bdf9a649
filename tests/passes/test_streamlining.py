"""Streamlined files give PyTorch's results, on inputs that the trace never saw."""

import collections

import pytest

import onnx_bev
from tests.support import assert_same

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from onnx_bev._passes.files.loading import load  # noqa: E402
from onnx_bev._passes.graph.values import fixed_shape  # noqa: E402
from onnx_bev._passes.resolving.resolve import resolve  # noqa: E402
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


class Head(nn.Module):
    """Maps for scores and boxes of 64 x 48 cells, and a way to decode them."""

    def __init__(self, decode):
        super().__init__()
        self.decode, self.anchors = decode, torch.rand(1, 64 * 48 * 2, 3)
        self.scores, self.boxes = nn.Conv2d(6, 2, 1), nn.Conv2d(6, 6, 3, padding=1)

    def forward(self, points):
        image = (
            points.mean(0)[:, None, None] * torch.linspace(-9, 9, 64 * 48).reshape(64, 48)
        ).sin()
        return self.decode(self, self.scores(image[None]).sigmoid(), self.boxes(image[None]))


def by_anchors(head, scores, boxes):
    scores = scores.permute(0, 2, 3, 1).reshape(-1)
    x, y, size = boxes.permute(0, 2, 3, 1).reshape(1, -1, 3).split(1, -1)
    boxes = torch.cat([x + y, y, size.exp()], -1) * head.anchors
    boxes[..., 1] = boxes[..., 1] + boxes.argmax(-1)
    passing = boxes[0][scores > 0.5]
    return passing[torch.arange(passing.shape[0]) // 2]


def by_peaks(head, scores, boxes):
    best, cells = scores[:, 0].flatten(1).topk(20)
    rows = boxes.exp().permute(0, 2, 3, 1).reshape(1, -1, 6)
    boxes = rows.gather(1, cells[..., None].expand(1, 20, 6)).view(1, 20, 6)
    mask = (boxes[..., :2] < 1.6).all(2) & (best > 0.4)
    return boxes[0, mask[0]].sum(0)


def across_cells(head, scores, boxes):
    rows = boxes.exp().flatten(2)[0].t()
    return (rows / rows.sum(0))[scores[0, 0].flatten() > 0.5]


@pytest.mark.parametrize(
    ("decode", "is_selected"), [(by_anchors, True), (by_peaks, True), (across_cells, False)]
)
def test_only_the_boxes_that_pass_are_decoded(decode, is_selected, tmp_path):
    torch.manual_seed(0)
    network, path = Head(decode).eval().requires_grad_(False), tmp_path / "m.onnx"
    onnx_bev.torch.export(network, [(torch.rand(n, 6),) for n in (9, 20)], path, dynamo=False)
    streamline(loaded := load(path))
    model = loaded.to_proto()
    for points in (torch.rand(5, 6), torch.zeros(1, 6)):
        results = onnx_bev.InferenceSession(model).run(None, {"points": points.numpy()})
        assert_same(results, [network(points)])

    resolve(loaded)
    exps = [node for node in loaded.model.graph if node.op_type == "Exp"]
    assert all((fixed_shape(node.outputs[0]) is None) == is_selected for node in exps) and exps


@pytest.mark.parametrize("batch", [(2, 1, 1), (1, 1, 1), (1, 4, 1), (2, 1, 5)])
def test_matrices_on_many_points(batch, tmp_path):
    def model(matrices, points):
        return matrices @ points

    first, second = ((torch.rand(*batch, 2, 3), torch.rand(2, 4, 5, 3, 1)) for _ in range(2))
    onnx_bev.torch.export(model, [first, second], tmp_path / "m.onnx", dynamo=False)
    streamline(loaded := load(tmp_path / "m.onnx"))
    assert (len(loaded.model.graph) > 1) == (batch[-1] == 1)
    feed = {"matrices": first[0].numpy(), "points": first[1].numpy()}
    assert_same(onnx_bev.InferenceSession(loaded.to_proto()).run(None, feed), [model(*first)])
