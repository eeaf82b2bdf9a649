"""`onnx_bev.torch.export` writes only a file that agrees with PyTorch."""

import concurrent.futures
import contextlib
import dataclasses
import logging
import sys
import threading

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
    assert dynamo is False or b"test_exporting.py" not in (tmp_path / "m.onnx").read_bytes()
    onnx_bev.check_model(tmp_path / "m.onnx")
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    assert session.get_inputs()[0].shape == ["points_0", 3]
    (weights,) = session.run(["weights"], {"points": np.ones((20, 3), "f4")})
    np.testing.assert_allclose(weights, [1e8] * 20, rtol=1e-6)


def test_the_tracing_exporter_is_the_fallback(tmp_path):
    network = Network(
        lambda x: x + 1 if x.min() >= 0 else x
    )  # the default exporter refuses the `if`
    with pytest.warns(UserWarning, match="x.min"):
        bev.export(network, EXAMPLES, tmp_path / "m.onnx")
    with pytest.raises(onnx_bev.Error, match="default exporter, the export fails"):
        bev.export(network, EXAMPLES, tmp_path / "m.onnx", dynamo=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: x + 1 if x.sum() > 0 else x,
            r"on example 0 its file fails: test_exporting.py, line \d+: .*x.sum\(\) > 0",
        ),
        (lambda x: x + torch.rand(3), "it is random"),
    ],
)
def test_a_wrong_file_is_not_written(function, message, tmp_path):
    (tmp_path / "m.onnx").write_text("older")
    with pytest.raises(onnx_bev.Error, match=message):
        bev.export(Network(function), EXAMPLES, tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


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
    with pytest.warns(UserWarning, match="takes only its sizes"):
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


@dataclasses.dataclass
class Holder:
    rows: object


def test_a_function_and_what_is_no_model(tmp_path):
    bev.export(lambda x: x + 1, EXAMPLES, tmp_path / "m.onnx", dynamo=False)
    assert onnx.load(tmp_path / "m.onnx").graph.input[0].name == "x"
    with pytest.raises(onnx_bev.InputError, match="'model' is a str"):
        bev.export("model", EXAMPLES, tmp_path / "m.onnx")


@pytest.mark.parametrize("tolerance", [{"rtol": np.nan}, {"atol": np.nan}, {"atol": -1}])
def test_a_tolerance_that_would_accept_anything_or_nothing(tolerance, tmp_path):
    with pytest.raises(onnx_bev.InputError, match="expected a number of at least 0"):
        bev.export(torch.neg, EXAMPLES, tmp_path / "m.onnx", **tolerance)


@pytest.mark.parametrize("hold", [np.asarray, Holder, lambda rows: Holder([{"deep": rows}])])
def test_data_that_is_no_tensor_is_refused_or_warned_of(hold, tmp_path):
    first, second = torch.zeros(2000), torch.zeros(2000)
    second[1000] = 1  # their reprs are the same

    def export(*others):
        examples = [
            (*example, hold(other)) for example, other in zip(EXAMPLES, others, strict=False)
        ]
        bev.export(lambda x, other: -x, examples, tmp_path / "m.onnx", dynamo=False)

    with pytest.raises(onnx_bev.InputError, match="'other' differs between examples 0 and 1"):
        export(first, second)
    with pytest.warns(UserWarning, match="as constants: 'other'") as caught:
        export(first, first.clone())
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: (-x, Holder(x)), r"leaves these out: 'result_1' \(Holder\)"),
        (lambda x: {"y": -x, "limit": 5}, "leaves these out: 'result_limit'"),
        (lambda x: (-x, x[x[:, 0] > 9]), r"nothing is proved about \['output1'\]"),
        (lambda x: (x - 9).sqrt(), "empty or all NaN"),
    ],
)
def test_results_that_are_left_out_or_prove_nothing(function, message, tmp_path):
    with pytest.warns(UserWarning, match=message):
        bev.export(function, EXAMPLES, tmp_path / "m.onnx", dynamo=False)


def test_one_example_given_twice(tmp_path):
    with pytest.warns(UserWarning, match="with one example"):
        bev.export(
            lambda x: -x, [(torch.ones(2),), (torch.ones(2),)], tmp_path / "m.onnx", dynamo=False
        )


def test_each_module_goes_back_through_its_own_train(tmp_path):
    class Merging(torch.nn.Identity):
        is_merged = False

        def train(self, mode=True):
            self.is_merged = not mode
            return super().train(mode)

    network = torch.nn.Sequential(Merging(), Merging().eval())
    bev.export(network, EXAMPLES, tmp_path / "m.onnx", dynamo=False)
    assert network.training
    assert [(part.training, part.is_merged) for part in network] == [(True, False), (False, True)]


def test_other_threads_are_heard_and_the_process_is_left_as_it_was(tmp_path, capsys, caplog):
    def speak():
        print("heard")
        logging.getLogger("theirs").warning("logged")

    def model(x):
        if torch.jit.is_tracing():
            print("dropped")
            thread = threading.Thread(target=speak)
            thread.start()
            thread.join()
        return -x

    before = sys.stdout, sys.stderr, logging.root.manager.disable
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(
            pool.map(lambda name: bev.export(model, EXAMPLES, tmp_path / name, dynamo=False), "ab")
        )
    assert (sys.stdout, sys.stderr, logging.root.manager.disable) == before
    assert (capsys.readouterr().out, caplog.messages) == ("heard\n" * 2, ["logged"] * 2)
