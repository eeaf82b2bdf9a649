"""`onnx_bev.torch.export` writes only a file that agrees with PyTorch."""

import contextlib

import numpy as np
import onnx
import pytest

import onnx_bev

torch = pytest.importorskip("torch")
bev = onnx_bev.torch
EXAMPLES = [(torch.ones(1, 3),), (torch.zeros(5, 3),), (torch.rand(9, 3),)]


class Network(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.dropout = function, torch.nn.Dropout()

    def forward(self, points):
        return self.function(self.dropout(points))


def inverse_distances(points):
    distances, _ = bev.three_nn(points[None], points[None])
    return 1 / (distances[0, :, 0] + 1e-8)


@pytest.mark.parametrize("dynamo", [None, False])
def test_sizes_become_dynamic_and_an_epsilon_stays(dynamo, tmp_path, capfd):
    network = Network(inverse_distances)
    bev.export(network, EXAMPLES, tmp_path / "m.onnx", dynamo=dynamo, output_names=["weights"])
    assert capfd.readouterr() == ("", "") and network.training
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    assert dynamo is False or b"test_export.py" not in (tmp_path / "m.onnx").read_bytes()
    onnx_bev.check_model(tmp_path / "m.onnx")
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    assert session.get_inputs()[0].shape == ["points_0", 3]
    (weights,) = session.run(["weights"], {"points": np.ones((20, 3), "f4")})
    np.testing.assert_allclose(weights, [1e8] * 20, rtol=1e-6)


def test_the_tracing_exporter_is_the_fallback(tmp_path):
    network = Network(
        lambda x: x + 1 if x.min() >= 0 else x
    )  # the default exporter refuses the `if`
    bev.export(network, EXAMPLES, tmp_path / "m.onnx")
    with pytest.raises(onnx_bev.Error, match="default exporter, the export fails"):
        bev.export(network, EXAMPLES, tmp_path / "m.onnx", dynamo=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: x + 1 if x.sum() > 0 else x,
            r"example 0, output 'output0' differs: largest error 1;.*example 1 was baked in",
        ),
        (lambda x: x + torch.rand(3), "it is random"),
    ],
)
def test_a_wrong_file_is_not_written(function, message, tmp_path):
    (tmp_path / "m.onnx").write_text("older")
    with pytest.raises(onnx_bev.Error, match=message):
        bev.export(Network(function), EXAMPLES, tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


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


def test_rows_padded_by_their_length_export_under_tracing(tmp_path):
    def padded(points):
        kept, buffer = points[points[:, 0] < 2], points.new_zeros(1, 10, 3)
        buffer[0, : len(kept), :] = kept + 1
        return buffer

    bev.export(Network(padded), EXAMPLES, tmp_path / "m.onnx", dynamo=False)
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    assert session.run(None, {"points": np.zeros((7, 3), "f4")})[0].sum() == 21


def test_a_failed_trace_prints_no_graph(tmp_path, capfd):
    with pytest.raises(onnx_bev.Error, match="tracing exporter, the export fails"):
        bev.export(Network(torch.special.i0), EXAMPLES, tmp_path / "m.onnx", dynamo=False)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("eager", "traced", "message"),
    [
        (torch.zeros(1, 20000), torch.eye(1, 20000), "1 of 20000 elements.*near tie"),
        (torch.eye(2), torch.eye(2).flip(0), "near tie"),
    ],
    ids=["one of many", "two rows swapped"],
)
def test_what_is_put_down_to_a_tie(eager, traced, message, tmp_path):
    network = Network(lambda x: x.sum() + (traced if torch.jit.is_tracing() else eager))
    with pytest.raises(onnx_bev.Error, match=message):
        bev.export(network, EXAMPLES, tmp_path / "m.onnx", dynamo=False)


@pytest.mark.parametrize(("factor", "is_rounding"), [(1 + 2e-4, True), (1 + 2e-3, False)])
def test_the_default_tolerance(factor, is_rounding, tmp_path):
    network = Network(lambda x: (x + 1) * (factor if torch.jit.is_tracing() else 1))
    with contextlib.suppress(onnx_bev.Error):
        bev.export(network, EXAMPLES, tmp_path / "m.onnx", dynamo=False)
    assert (tmp_path / "m.onnx").exists() == is_rounding


def test_dicts_and_one_example(tmp_path):
    network = Network(lambda batch: {"sum": batch["a"] * batch["scale"] + batch["b"], "name": None})
    network.dropout = torch.nn.Identity()
    with pytest.warns(UserWarning, match="baked into the file cannot be seen"):
        bev.export(
            network, [({"a": torch.ones(2), "scale": 3, "b": torch.ones(1)},)], tmp_path / "m.onnx"
        )
    assert [value.name for value in onnx.load(tmp_path / "m.onnx").graph.input] == [
        "points_a",
        "points_b",
    ]


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        (EXAMPLES[0], "list of argument tuples"),
        ([EXAMPLES[0], (torch.ones(3),)], "example 1 is .*rank 1"),
    ],
)
def test_examples_that_do_not_fit(examples, message, tmp_path):
    with pytest.raises(onnx_bev.InputError, match=message):
        bev.export(Network(torch.neg), examples, tmp_path / "m.onnx")
