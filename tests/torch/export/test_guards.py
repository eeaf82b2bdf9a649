"""Whatever an export assumed, the file checks: a run is right, or fails and names the line."""

import copy
import inspect
import warnings

import numpy as np
import onnx
import pytest

import onnx_bev
from tests.support import assert_same, run_in_openvino, stock

torch = pytest.importorskip("torch")
bev = onnx_bev.torch
functional = torch.nn.functional


def rows(count, largest=0.9):
    values = torch.rand(count, 4, generator=torch.Generator().manual_seed(count)) * 0.8
    values[:1, 0] = largest
    return values


def export(model, tmp_path, dynamo=False, sizes=(10, 30)):
    """Returns the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        bev.export(model, [(rows(n),) for n in sizes], tmp_path / "m.onnx", dynamo=dynamo)
    return [item for item in caught if item.category is UserWarning]


def run(tmp_path, x):
    return onnx_bev.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x.numpy()})


def on_a_grid_from_the_data(x):
    cells = torch.arange(x.shape[0]).int()[:, None] * torch.tensor([0, 1, 1]).int()
    grid = (cells.amax(0)[1:] // 100 + 1) * 100
    return bev.spconv.SparseConvTensor(x, cells, grid, 1).dense().sum((2, 3))


def named_batch_size(x, batch_size=1):
    return -x if batch_size == 1 and x.max() > 1 else x


def through_a_view(x):
    flags = torch.zeros(2)
    first = flags[0]
    flags[0] = (x.max() > 1).float()
    return -x if first else x


def squeezing(x):
    above = (x[:, 0] > 0.05).nonzero().squeeze()
    return x[:1, 0] if above.dim() == 0 else x[above, 0]


class Inlined(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x / 255 if x.max() > 1 else x * 1


@torch.jit.script
def is_bright(x):
    return x.max() > 1


LONG, BRIGHT = rows(120), rows(20, 7.5)
GUARDED = [
    (lambda x: -x if x.shape[0] < 99 else x, "x.shape[0] < 99", LONG),
    (lambda x: -x if x[x[:, 0] > 1].size(0) else x, "size(0) else", BRIGHT),
    (lambda x: -x if len(x[x[:, 0] > 1]) == 0 else x, "len(x[", BRIGHT),
    (lambda x: -x if torch.zeros_like(x).numel() > 400 else x, "numel()", LONG),
    (lambda x: x * int(x.max() + 1), "int(x.max() + 1)", BRIGHT),
    (lambda x: x * float(x.max()), "float(", BRIGHT),
    (lambda x: x * round(x.max().item()), "round(", BRIGHT),
    (lambda x: -x if x.max().item() < 1 else x, ".item() < 1", BRIGHT),
    (lambda x: -x if (x < 2).all().item() else x, ".all()", BRIGHT),
    (lambda x: x * (x > 1).sum(0).tolist()[0], "tolist", BRIGHT),
    (lambda x: x * np.sqrt(x.max().numpy()).item(), "numpy", BRIGHT),
    (lambda x: -x if 7.5 in x else x, "7.5 in x", BRIGHT),
    (lambda x: -x if torch.equal(x, x.clamp(max=1)) else x, "equal", BRIGHT),
    (lambda x: -x if torch.allclose(x, x.clamp(max=1)) else x, "allclose", BRIGHT),
    (lambda x: -x if x.shape[0] // 100 in {1, 2} else x, "in {1, 2}", LONG),
    (lambda x: sum(row for row in x[x[:, 0] > 0.85]), "for row", BRIGHT.repeat(2, 1)),
    (lambda x: sum(x[x[:, 0] > 0.85].split(1)), "split", BRIGHT.repeat(2, 1)),
    (lambda x: functional.pad(x, (0, 1), value=x.max()), "pad", BRIGHT),
    (lambda x: -x if is_bright(x) else x, "is_bright", BRIGHT),
    (lambda x: Inlined.apply(x), "x / 255", BRIGHT),
    (squeezing, "above.dim()", rows(1)),
    (lambda x: x.chunk(3)[-1] * 2, "chunk", rows(4)),
    (named_batch_size, "batch_size == 1", BRIGHT),
    (through_a_view, "if first", BRIGHT),
    (on_a_grid_from_the_data, "SparseConvTensor(x, cells", LONG),
]
GUARDED_BY_THE_DEFAULT_EXPORTER = [
    (lambda x: -x if x.shape[0] < 99 else x, "x.shape[0] < 99", LONG),
    (lambda x: -x if x.shape[0] // 100 else x * 2, "// 100 else", LONG),
    (lambda x: x * [1, 2][x.shape[0] // 100], "[1, 2][", LONG),
    (lambda x: x.split(50)[-1] * 2, "split", LONG),
    (squeezing, "above.dim()", rows(1)),
]


@pytest.mark.parametrize(
    ("dynamo", "model", "text", "other"),
    [(False, *case) for case in GUARDED]
    + [(True, *case) for case in GUARDED_BY_THE_DEFAULT_EXPORTER],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_answer_fails_the_run_and_names_the_line(dynamo, model, text, other, tmp_path):
    (warning,) = export(model, tmp_path, dynamo)
    assert warning.filename == __file__ and text in str(warning.message)
    assert_same(run(tmp_path, rows(21)), [model(rows(21))])
    with pytest.raises(onnx_bev.InputError, match=r"^test_guards\.py, line \d+: `") as caught:
        run(tmp_path, other)
    assert text in str(caught.value)
    assert __file__.encode() not in (tmp_path / "m.onnx").read_bytes()


def changing_one_element(x):
    sums = x.sum(0)
    sums[-1] -= sums[0]
    return sums


class Boxes:
    def __init__(self, tensor):
        self.tensor = tensor

    def __len__(self):
        return len(self.tensor)


@pytest.mark.parametrize(
    ("model", "dynamo"),
    [
        (lambda x: x.topk(min(50, x.shape[0]), 0).values, False),
        (lambda x: x.topk(min(50, x.shape[0]), 0).values, True),
        (lambda x: x[: max(5, len(x) // 2)] / len(Boxes(x)), False),
        (lambda x: x / x.max().item(), False),
        (lambda x: x.data + copy.deepcopy(x), False),
        (changing_one_element, False),
    ],
)
def test_what_can_follow_the_inputs_needs_no_guard(model, dynamo, tmp_path):
    assert export(model, tmp_path, dynamo) == []
    for x in (rows(3), LONG, BRIGHT):
        assert_same(run(tmp_path, x), [model(x)])
    assert "len" not in globals()


def test_a_guard_fails_before_what_it_protects_and_in_other_runtimes(tmp_path):
    layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).requires_grad_(False)

    def model(x):
        if x.shape[0] > 8:
            x = x.topk(8, 0).values
        if x[7, 0] < 1:
            x = bev.select_with_bytes_mask(x, x[0, 0], (x > 0.7).byte())
        return x > 0.5, x.int(), layers(x)

    assert len(export(model, tmp_path)) == 2
    lowered = onnx_bev.lower(tmp_path / "m.onnx")
    ours = onnx_bev.InferenceSession(tmp_path / "m.onnx")
    for session in (ours, stock(lowered, 1)):
        assert_same(session.run(None, {"x": LONG.numpy()}), model(LONG))
        with pytest.raises(Exception, match=r"x.shape\[0\] > 8"):
            session.run(None, {"x": rows(3).numpy()})
    with pytest.raises(RuntimeError):
        run_in_openvino(lowered, {"x": rows(8).numpy()})
    with pytest.raises(RuntimeError, match=r"x\[7, 0\] < 1"):
        run_in_openvino(lowered, {"x": LONG.numpy() + 1})


def test_an_example_on_the_other_side_stops_the_export(tmp_path):
    with pytest.raises(onnx_bev.Error, match=r"on example 1 its file fails: test_guards.*< 20"):
        export(lambda x: x if x.shape[0] < 20 else x + 0, tmp_path)


def replacing_data(x):
    result = torch.zeros(4)
    result.data = x[0]
    return result + x


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (lambda x: x[:, torch.from_numpy(x[0].numpy() > -1)], "from_numpy"),
        (lambda x: x * float(np.asarray(x).max()), "asarray"),
        (replacing_data, "result.data"),
    ],
)
def test_values_that_leave_pytorch_are_refused(model, text, tmp_path):
    with pytest.raises(onnx_bev.Error, match=f"{text}.*out of PyTorch"):
        export(model, tmp_path)
    assert list(tmp_path.iterdir()) == []


class WithItsOwnExport(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(-x.numpy())

    @staticmethod
    def symbolic(g, x):
        return g.op("Neg", x)


def test_a_function_with_its_own_export_may_use_numpy(tmp_path):
    assert export(lambda x: WithItsOwnExport.apply(x), tmp_path) == []
    assert_same(run(tmp_path, LONG), [-LONG])


class Ordinary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.norms = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.LayerNorm(4))

    def forward(self, x):
        rows, channels = x.shape
        if channels == 4 and x.size(-1) > 2:
            x = self.norms(x) / int(channels) ** 0.5 + float(np.prod(x.shape[1:]))
        return self.attention(x[:, None]).view(rows, -1)


@pytest.mark.parametrize("dynamo", [False, True])
def test_sizes_that_the_file_fixes_need_no_guard(dynamo, tmp_path):
    assert export(Ordinary(), tmp_path, dynamo) == []
    assert "NonZero" not in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}


def checking(x):
    assert x.shape[0] > 1 and x.size(0) < 100
    if x.shape[0] == 50:
        raise ValueError
    assert x.shape[0] < 40 or x.shape[1] == 4
    if x.shape[0] < 40:
        assert x.shape[1] == 4
    return -x


@pytest.mark.parametrize("dynamo", [False, True])
def test_the_models_own_checks_fail_only_where_pytorch_raises(dynamo, tmp_path):
    namespace, source = {"__name__": "plain"}, tmp_path / "plain.py"  # pytest rewrites asserts
    source.write_text(inspect.getsource(checking))
    exec(compile(source.read_text(), source, "exec"), namespace)
    assert export(namespace["checking"], tmp_path, dynamo) == []
    assert_same(run(tmp_path, rows(60)), [-rows(60)])
    for count in (50, 120):
        with pytest.raises(onnx_bev.InputError, match="own check fails at plain"):
            run(tmp_path, rows(count))
