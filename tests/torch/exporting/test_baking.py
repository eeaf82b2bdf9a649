"""A value that every example leaves on one side is warned of, with its line. Nothing else is."""

import warnings

import pytest

import onnx_bev

torch = pytest.importorskip("torch")
bev = onnx_bev.torch


def warnings_of(model, dynamo, tmp_path):
    examples = [(torch.rand(n, 4) * 0.9,) for n in (10, 30)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        bev.export(model, examples, tmp_path / "m.onnx", dynamo=dynamo)
    return [item for item in caught if item.category is UserWarning]


def on_a_grid_from_the_data(x):
    cells = (
        torch.arange(x.shape[0], dtype=torch.int32)[:, None].expand(-1, 3)
        * torch.tensor([0, 1, 1]).int()
    )
    return bev.spconv.SparseConvTensor(x, cells, cells.amax(0)[1:] + 96, 1).features * 2


@pytest.mark.parametrize(
    ("model", "dynamo", "text"),
    [
        (lambda x: x.topk(min(50, x.shape[0]), 0).values, False, "min(50, x.shape[0])"),
        (lambda x: x[: min(5, len(x))], False, "len(x)"),
        (lambda x: -x if x[x[:, 0] > 0.1].size(0) < 99 else x, False, "size(0) < 99"),
        (lambda x: x * int(x.max() + 1), False, "int(x.max() + 1)"),
        (lambda x: -x if (x < 2).all() else x, False, ".all()"),
        (lambda x: -x if x.shape[0] < 99 else x, True, "x.shape[0] < 99"),
        (on_a_grid_from_the_data, False, "SparseConvTensor(x, cells"),
    ],
)
def test_the_users_line_is_named(model, dynamo, text, tmp_path):
    (warning,) = warnings_of(model, dynamo, tmp_path)
    assert warning.filename == __file__ and text in str(warning.message)


class Ordinary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.norms = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.LayerNorm(4))

    def forward(self, x):
        rows, channels = x.shape
        assert rows > 1 and x.size(0) < 1000
        if x.shape[0] > 5000:
            raise ValueError
        if channels == 4 and x.size(-1) > 2:
            x = self.norms(x) / int(channels) ** 0.5
        return self.attention(x[:, None]).view(rows, -1)


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_ordinary_model_gets_no_warning(dynamo, tmp_path):
    assert [str(item.message) for item in warnings_of(Ordinary(), dynamo, tmp_path)] == []
