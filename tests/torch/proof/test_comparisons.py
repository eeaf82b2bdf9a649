"""Each element is judged at its own scale, and rows as a set. Rounding passes, and errors do not."""

import contextlib

import numpy as np
import pytest

import onnx_bev

torch = pytest.importorskip("torch")

from onnx_bev.torch._proof.comparison import network_tolerance  # noqa: E402
from onnx_bev.torch._proof.rows import RowsInAnyOrder  # noqa: E402

bev = onnx_bev.torch
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def is_written(model, tmp_path, examples=None, **options):
    examples = examples or [(torch.rand(n, 4),) for n in (10, 30)]
    with contextlib.suppress(onnx_bev.Error):
        bev.export(model, examples, tmp_path / "m.onnx", dynamo=False, **options)
    return (tmp_path / "m.onnx").exists()


def in_the_file(there, in_pytorch):
    return there if torch.jit.is_tracing() else in_pytorch


@pytest.mark.parametrize("unordered", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        lambda x: (x * in_the_file(1.01, 1)).masked_fill(x < 0.1, -1e4),
        lambda x: (x * in_the_file(1.01, 1)).masked_fill(x < 0.9, -1e9),
        lambda x: x * torch.tensor([1e6, 1e6, 1e6, in_the_file(2, 1)]),
        lambda x: x * in_the_file(2e-5, 1e-5),
    ],
    ids=["a mask", "mostly a mask", "large columns", "tiny values"],
)
def test_large_values_hide_no_error(model, unordered, tmp_path):
    assert not is_written(model, tmp_path, unordered=unordered)


@pytest.mark.parametrize("unordered", [False, True])
@pytest.mark.parametrize(
    "finish",
    [
        lambda y: y,
        torch.relu,
        lambda y: (y / 999).sigmoid() * 1000,
        lambda y: y - y.mean(1, keepdim=True),
    ],
    ids=["sums that cancel", "cut at zero", "an approximation", "centred"],
)
def test_honest_rounding_passes(finish, unordered, tmp_path):
    layers = torch.nn.Sequential(torch.nn.Linear(4, 999), torch.nn.Linear(999, 300)).requires_grad_(
        False
    )
    examples = [(torch.randn(n, 4) * 1e4,) for n in (200, 300)]

    def model(x):  # the file sums in another order
        hidden, weight = layers[0](x), layers[1].weight
        return finish(in_the_file(hidden.flip(1) @ weight.flip(1).t(), hidden @ weight.t()))

    assert is_written(model, tmp_path, examples, unordered=unordered)


def detector(change):
    def detect(x):
        x = x[x[:, 3].argsort(descending=True)]
        kept = x[x[:, 3] > in_the_file(0.3000001, 0.3)]
        kept = in_the_file(change(kept), kept)
        return kept[:, :3] * 50, kept[:, 3], (kept[:, 0] * 3).long()

    return detect


def test_rows_may_come_in_any_order(tmp_path):
    reversing = detector(lambda rows: rows.flip(0))
    assert not is_written(reversing, tmp_path)
    assert is_written(reversing, tmp_path, unordered=True)


def test_a_row_on_a_threshold_is_reported(tmp_path):
    examples = [(torch.rand(n, 4),) for n in (10, 30)]
    examples[1][0][0, 3] = 0.30000005
    with pytest.warns(UserWarning, match="only PyTorch has 1 more"):
        assert is_written(detector(lambda rows: rows), tmp_path, examples, unordered=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], "1 of PyTorch's .* lost or moved"),
        (lambda rows: rows[:-1], "1 of PyTorch's .* lost or moved"),
        (lambda rows: torch.cat([rows, rows[:1]]), "1 of its .* not among PyTorch's"),
        (
            lambda rows: torch.cat([rows[:1] + torch.tensor([0, 0.002, 0, 0]), rows[1:]]),
            "1 of .* past the tolerance",
        ),
        (lambda rows: torch.cat([rows[:, :3], rows[:, 3:].roll(1, 0)], 1), "lost or moved"),
        (lambda rows: rows * torch.tensor([1, torch.nan, 1, 1]), "gives NaN"),
    ],
    ids=["the best lost", "the worst lost", "one twice", "one moved", "scores swapped", "NaN"],
)
def test_a_file_that_loses_or_moves_rows_fails(change, message, tmp_path):
    examples = [(torch.rand(n, 4),) for n in (200, 300)]
    with pytest.raises(onnx_bev.Error, match=message):
        bev.export(detector(change), examples, tmp_path / "m.onnx", dynamo=False, unordered=True)


def test_ties_that_run_through_nms(tmp_path):
    def detect(x):
        boxes = torch.cat([x[:, :3] * 30, torch.ones_like(x) * 3], 1)
        scores = (x[:, 3] * 30).sigmoid()  # about half of them are exactly 1
        order = in_the_file(torch.arange(x.shape[0]).flip(0), torch.arange(x.shape[0]))
        return boxes[order][bev.nms3d(boxes[order], scores[order], 0.1)]

    with pytest.warns(UserWarning, match="rounding decides"):
        assert is_written(
            detect, tmp_path, [(torch.rand(n, 4),) for n in (200, 300)], unordered=True
        )


def test_outputs_without_common_rows(tmp_path):
    with pytest.raises(onnx_bev.InputError, match="share no first axis"):
        bev.export(lambda x: (x, x.sum()), [(torch.rand(3),)], tmp_path / "m.onnx", unordered=True)


@pytest.mark.parametrize(("unsettled", "is_excused"), [(3, False), (4, True)])
def test_four_unsettled_rows_excuse_one_more(unsettled, is_excused):
    expected = np.arange(40.0).reshape(20, 2)
    found, perturbed = expected[unsettled + 1 :], expected[unsettled:]
    comparison = RowsInAnyOrder(network_tolerance())
    outcome = comparison.compare({"rows": found}, [expected], lambda: [[perturbed]])
    assert (not outcome.problem) == is_excused
