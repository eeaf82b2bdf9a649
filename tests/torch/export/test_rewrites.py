"""Calls that an exporter lacks or gets wrong give files that are right on inputs never seen."""

import numpy as np
import pytest

import onnx_bev
from tests.support import assert_same
from tests.torch.proof.test_exporting import EXAMPLES, Network

torch = pytest.importorskip("torch")
bev = onnx_bev.torch
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_a_mask_and_a_traced_window_export_under_tracing(tmp_path):
    def pool_groups(points):
        groups = points[:, :, None] * torch.arange(1.0, 4)
        groups[points[:, 0] > 0.5] = 0
        groups = groups[points[:, 1] < 2][None]
        return torch.nn.functional.max_pool2d(groups, kernel_size=[1, groups.size(3)])

    network = Network(pool_groups)
    bev.export(network, EXAMPLES, tmp_path / "m.onnx", dynamo=False)
    points = np.float32([[1, 1, 1], [0, 1, -1], [0, 0, 1]])
    (pooled,) = onnx_bev.InferenceSession(tmp_path / "m.onnx").run(None, {"points": points})
    assert pooled[0, :, :, 0].tolist() == [[0, 0, 0], [0, 3, -1], [0, 0, 3]]


def test_a_mask_before_whole_axes_exports_under_tracing(tmp_path):
    def cleared(points):
        rows = (points[:, :, None] + torch.arange(1.0, 3)).view(-1, 2)
        rows[rows[:, 0] > 1.5, :] = 0
        rows[rows[:, 1] > 2.25, ...] = 7
        return rows

    bev.export(Network(cleared), EXAMPLES, tmp_path / "m.onnx", dynamo=False)
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    (rows,) = session.run(None, {"points": np.float32([[0, 0.5, 1]])})
    assert rows.tolist() == [[1, 2], [7, 7], [0, 0]]


def test_rows_padded_by_their_length_export_under_tracing(tmp_path):
    def padded(points):
        kept, buffer = points[points[:, 0] < 2], points.new_zeros(1, 10, 3)
        buffer[0, : len(kept), :] = kept + 1
        return buffer

    bev.export(Network(padded), EXAMPLES, tmp_path / "m.onnx", dynamo=False)
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    assert session.run(None, {"points": np.zeros((7, 3), "f4")})[0].sum() == 21


def test_a_reshape_takes_no_rows_under_tracing(tmp_path):
    def in_a_batch(points):
        kept = points[points[:, 0] < 2]
        return kept.view(1, kept.shape[0], 3)

    bev.export(Network(in_a_batch), EXAMPLES, tmp_path / "m.onnx", dynamo=False)
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    assert session.run(None, {"points": np.full((7, 3), 5, "f4")})[0].shape == (1, 0, 3)


def masks_in_place(x):
    mask = x > 0.2
    mask &= x < 0.9
    mask |= x < 0.1
    mask ^= x > 0.8
    mask *= x > 0.05
    row = mask[0]
    row &= x[1] > 0.5
    return mask


def a_mask_beside_a_slice(x):
    rows = x * 1
    rows[x[:, 2] < 0.5, 0:2] = 0
    rows[x[:, 1] < 0.5, 2] = x[x[:, 1] < 0.5, 0]
    return rows


def columns_set(x):
    cube = x[:, :, None] * x[:, None]
    cube[..., 2] = x + 1
    cube[:, :, 0] = x[:1].long()
    cube[:, 1] = x
    return cube


def through_a_named_view(x):
    rows = x * 1
    first_two = rows[:, :2]
    first_two[:, 0] = first_two[:, 0] - 5
    return rows, first_two


def read_after_the_root_changed(x):
    rows = x * 1
    column = rows[:, 1]
    rows[:, 1:] *= 3
    return column


def through_other_kinds_of_view(x):
    rows = x * 1
    left, right = rows.t().split([1, 2])
    right.clamp_(max=0.5)
    rows.view(-1)[::2] += 1
    torch.nn.functional.relu(left.sub_(1.5), inplace=True)
    return rows, right


def summed_by_cell(x):
    cells, inverse = torch.unique((x[:, :2] * 2).int(), dim=0, return_inverse=True)
    sums = x.new_zeros(cells.shape[0], 3)
    sums.index_add_(0, inverse, x, alpha=2)
    return cells, sums


def inverted(x):
    matrices = x[:, None] * torch.eye(3) / 9 + torch.eye(3).roll(1, 0) * torch.tensor([2.0, 3, 4])
    return torch.inverse(matrices), torch.linalg.inv(torch.eye(3).flip(0) * (1 + x[0]))


@pytest.mark.parametrize(
    ("function", "dynamo"),
    [
        (masks_in_place, False),
        (through_a_named_view, False),
        (read_after_the_root_changed, False),
        (through_other_kinds_of_view, False),
        (summed_by_cell, False),
        (summed_by_cell, True),
        (inverted, False),
        (inverted, True),
        (lambda x: torch.atan2(*((x[:, :2] * 3).floor() - 1).t()), False),
        (a_mask_beside_a_slice, False),
        (columns_set, False),
        (lambda x: torch.bincount((x[:, 0] * x.shape[0]).long(), minlength=7), False),
        (lambda x: torch.roll(x, -1), False),
        (lambda x: torch.full((x.shape[0],), 3), False),
        (lambda x: x + torch.linspace(2, 5, 1), False),
        (lambda x: x.new_tensor([[x.shape[0], 7]], dtype=torch.int32), False),
        (lambda x: torch.tensor([x.shape[0], 0.5]) + torch.as_tensor([x.sum()]), False),
        (lambda x: x + torch.from_numpy(np.ones(3, "f4")), False),
        (lambda x: torch.unique((x * 9).int()), False),
        (lambda x: torch.nn.functional.max_pool2d(x[None], 2), False),
    ],
)
def test_right_on_another_input(function, dynamo, tmp_path):
    bev.export(function, [(torch.rand(n, 3),) for n in (4, 9)], tmp_path / "m.onnx", dynamo=dynamo)
    x = torch.rand(300, 3)
    expected = function(x)
    results = onnx_bev.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x.numpy()})
    assert_same(results, expected if isinstance(expected, tuple) else [expected])
    assert function is not summed_by_cell or b"ScatterND" not in (tmp_path / "m.onnx").read_bytes()


def test_attention_takes_any_length_under_tracing(tmp_path):
    class Attending(torch.nn.MultiheadAttention):
        def forward(self, x):
            return super().forward(x, x, x)[0]

    network, x = Attending(4, 2).requires_grad_(False), torch.rand(30, 2, 4)
    examples = [(torch.rand(n, 2, 4),) for n in (3, 5)]
    bev.export(network, examples, tmp_path / "m.onnx", dynamo=False)
    results = onnx_bev.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x.numpy()})
    assert_same(results, [network(x)])


def test_an_empty_canvas_is_not_stored(tmp_path):
    def scattered(x):
        canvas = torch.zeros(3, 100_000)
        canvas[:, torch.arange(x.shape[0])] = x.t()
        return canvas

    bev.export(scattered, EXAMPLES, tmp_path / "m.onnx", dynamo=False)
    assert (tmp_path / "m.onnx").stat().st_size < 20_000
