"""onnx_bev.torch: results, gradients, compiling and exporting."""

import io
import itertools

import numpy as np
import onnx
import pytest

import onnx_bev
from onnx_bev._ops.registry import OPERATORS
from tests.ops.support import declared, frame_counts
from tests.ops.test_bev_pool_v3 import GRID, coordinates, intervals, pooling
from tests.support import (
    OPS,
    arrays,
    assert_same,
    cases,
    example,
    inferred,
    python,
    reference,
    stock,
)

torch = pytest.importorskip("torch")
bev = onnx_bev.torch
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def raw_call(op, case):
    omitted = declared(op, "omitted_attributes", lambda case: {})(case)
    attrs = omitted | inferred(op, case).attrs
    args = [None if array is None else torch.tensor(array) for array in arrays(op, case)]
    args += [attribute.kind.from_torch(attrs[attribute.name]) for attribute in op.attributes]
    return getattr(torch.ops.onnx_bev, op.function_name).default, args


def listed(results):
    results = results if isinstance(results, tuple | list) else [results]
    return [result.numpy(force=True) for result in results if result is not None]


@cases()
def test_op(op, case):
    function, args = raw_call(op, case)
    expected = reference(op, case)
    assert_same(listed(function(*args))[-len(expected) :], expected)


@pytest.mark.parametrize("index", [0, 2])
@pytest.mark.parametrize("name", OPS)
@pytest.mark.slow
def test_opcheck(name, index):
    function, args = raw_call(*example(name, index))
    calls = declared(OPS[name], "torch_calls", dict)().values()
    for arg in args:
        if (
            any(call.differentiable for call in calls)
            and isinstance(arg, torch.Tensor)
            and arg.is_floating_point()
        ):
            arg.requires_grad_()
    assert set(torch.library.opcheck(function, args).values()) == {"SUCCESS"}


CALLS = {
    name: call for op in OPERATORS for name, call in declared(op, "torch_calls", dict)().items()
}
WITH_GRADIENTS = [name for name, call in CALLS.items() if call.differentiable]


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.mark.parametrize(
    ("name", "route"),
    [
        *itertools.product(CALLS, ["dynamo", "torchscript", "torchscript at opset 11"]),
        *itertools.product(["bev_pool_v3", "voxelization"], ["exported program"]),
    ],
)
@pytest.mark.slow
def test_export_keeps_sizes_dynamic(name, route):
    function, make, nodes, _ = CALLS[name]
    module, first, second = Wrapped(function).eval(), make(7), make(23)
    axes = [
        [i for i, size in enumerate(a.shape) if size != b.shape[i]]
        for a, b in zip(first, second, strict=True)
    ]
    names = [f"x{number}" for number in range(len(first))]
    shapes = (tuple(dict.fromkeys(dynamic, torch.export.Dim.DYNAMIC) for dynamic in axes),)
    if route.startswith("torchscript"):
        file = io.BytesIO()
        dynamic_axes = {
            x: {i: f"{x}_{i}" for i in dynamic} for x, dynamic in zip(names, axes, strict=True)
        }
        torch.onnx.export(
            module,
            first,
            file,
            input_names=names,
            dynamic_axes=dynamic_axes,
            dynamo=False,
            opset_version=11 if "11" in route else None,
        )
        model = onnx.load_from_string(file.getvalue())
    elif route == "dynamo":
        model = torch.onnx.export(
            module, first, input_names=names, dynamic_shapes=shapes
        ).model_proto
    else:
        program = torch.export.export(module, first, dynamic_shapes=shapes)
        table = bev.translation_table()
        model = torch.onnx.export(
            program, input_names=names, custom_translation_table=table
        ).model_proto
    assert sum(node.domain == "onnx_bev" for node in model.graph.node) == nodes
    onnx_bev.check_model(model)
    sessions = [onnx_bev.InferenceSession(model)]
    if route != "torchscript":  # the file of opset 11 is the same one, and harder to lower
        sessions.append(stock(onnx_bev.lower(model)))
    for session in sessions:
        for inputs in (first, second):
            feed = {
                meta.name: inputs[names.index(meta.name)].numpy() for meta in session.get_inputs()
            }
            assert_same(session.run(None, feed), listed(function(*inputs)))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_compile_has_no_graph_break(name):
    function, make, *_ = CALLS[name]
    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    for size in (7, 23):
        inputs = make(size)
        leaves = [
            x.requires_grad_() for x in inputs if x.is_floating_point() and name in WITH_GRADIENTS
        ]
        results = compiled(*inputs), function(*inputs)
        assert_same(*map(listed, results))
        if leaves:
            assert_same(
                *(listed(torch.autograd.grad(result.square().sum(), leaves)) for result in results)
            )


@pytest.mark.filterwarnings("ignore:Input #")
@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_gradients(name):
    function, make, *_ = CALLS[name]
    inputs = [x.requires_grad_(x.is_floating_point()) for x in make(6)]
    assert torch.autograd.gradcheck(function, inputs, eps=1e-2, atol=1e-3, rtol=1e-2)


def test_pooling_layouts():
    feats, coords = coordinates(40)
    expected = torch.zeros(GRID).index_put_(tuple(coords.T[[3, 2, 0, 1]]), feats, accumulate=True)
    torch.testing.assert_close(
        bev.bev_pool(feats.half(), coords.float(), *GRID[:4]),
        expected.movedim(4, 1).half(),
        atol=0.01,
        rtol=0,
    )
    with pytest.raises(onnx_bev.InputError, match="'ranks_bev' has 2147483647"):
        bev.bev_pool(feats[:1], torch.tensor([[0, 3, 0, 0]]), *GRID[:4])


def test_bev_pool_v2_ignores_padding():
    inputs = intervals(20)
    padded = [torch.cat([x, x[:5] * 0]) if x.dim() == 1 else x for x in inputs]
    function = CALLS["bev_pool_v2"][0]
    assert torch.equal(function(*padded), function(*inputs))
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(*padded), function(*inputs))


def pooled_by_intervals(depth, feat, ranks, cells, starts, lengths):
    return bev.bev_pool_v2(depth, feat, ranks, ranks, cells, (1, 1, 2, 2, 2), starts, lengths)


def in_intervals(cells, starts, lengths):
    count = len(cells)
    indices = (
        torch.tensor(item, dtype=torch.int32) for item in (range(count), cells, starts, lengths)
    )
    return torch.rand(count) + 1, torch.rand(count, 2) + 1, *indices


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_exported_bev_pool_v2_keeps_its_intervals(dynamo, tmp_path):
    examples = [
        in_intervals([0, 0, 3], [0, 2], [2, 1]),
        in_intervals([0, 1, 2, 2, 2], [0, 1, 2], [1, 1, 3]),
    ]
    bev.export(pooled_by_intervals, examples, tmp_path / "m.onnx", dynamo=dynamo)
    session = onnx_bev.InferenceSession(tmp_path / "m.onnx")

    def run(inputs):
        names = [item.name for item in session.get_inputs()]
        return session.run(None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)})

    for inputs in (
        in_intervals([1, 1, 2, 0, 0, 0], [0, 2, 0, 0], [2, 1, 0, 0]),  # padded
        in_intervals([3, 9, 1, 2, -1], [2, 0], [2, 1]),  # in any order, with gaps and two cells
        in_intervals([0, 0], [-7], [0]),  # nothing but padding
    ):
        assert_same(run(inputs), [pooled_by_intervals(*inputs)])
    for starts, lengths in (
        ([2], [2]),
        ([-1], [1]),
        ([0], [-1]),
        ([0, 1], [1, 1]),
        ([0, 2, 1], [3, 1, 2]),
    ):
        inputs = in_intervals([1, 1, 2], starts, lengths)
        for refuse in (run, lambda inputs: pooled_by_intervals(*inputs)):
            with pytest.raises(onnx_bev.InputError):
                refuse(inputs)


class WithStoredIntervals(torch.nn.Module):
    def __init__(self, indices):
        super().__init__()
        for number, tensor in enumerate(indices):
            self.register_buffer(f"indices{number}", tensor)

    def forward(self, depth, feat):
        return pooled_by_intervals(depth, feat, *self.buffers())


@pytest.mark.parametrize("dynamo", [False, True])
def test_constant_intervals_give_constant_ranks(dynamo, tmp_path):
    depth, feat, *indices = in_intervals([1, 1, 2, 0], [0, 2, 0], [2, 1, 0])
    examples = [(depth, feat), (depth + 1, feat * 2)]
    path = tmp_path / "m.onnx"
    bev.export(WithStoredIntervals(indices), examples, path, dynamo=dynamo)
    assert "TopK" not in {node.op_type for node in onnx_bev.lower(path).graph.node}  # for fed ranks


def test_bev_pool_v2_takes_the_cell_from_an_intervals_first_point():
    zeros, ranks_bev = torch.tensor([0, 0]), torch.tensor([0, 1])
    out = bev.bev_pool_v2(
        torch.ones(1),
        torch.ones(1, 1),
        zeros,
        zeros,
        ranks_bev,
        (1, 1, 1, 2, 1),
        zeros[:1],
        torch.tensor([2]),
    )
    assert out.flatten().tolist() == [2, 0]


def test_forward_mode_raises_rather_than_gives_zero():
    feats, coords = coordinates(4)
    with pytest.raises(onnx_bev.Error, match="forward-mode"):
        torch.func.jvp(lambda x: bev.bev_pool(x, coords, *GRID[:4]), (feats,), (feats,))


def test_traced_batches_may_have_no_centres():
    function, make, *_ = CALLS["batched_query_and_group"]
    (xyz, centres, x), file = make(7), io.BytesIO()
    names = {"input_names": ["xyz", "centres", "x"], "dynamic_axes": {"centres": {1: "M"}}}
    torch.onnx.export(Wrapped(function), (xyz, centres, x), file, dynamo=False, **names)
    feed = {"xyz": xyz.numpy(), "centres": centres[:, :0].numpy(), "x": x.numpy()}
    assert onnx_bev.InferenceSession(file.getvalue()).run(None, feed)[0].shape == (2, 5, 0, 4)


def test_gaussian_has_drivingsdks_layout():
    op, case = example("Gaussian")
    center, radius, mask, ind, anno = bev.npu_gaussian(
        torch.tensor(case.inputs["gt_boxes"].T), 1, 0.1, 2, 1, 1, 0, 0, 8, 4, False, True, False, 3
    )
    assert ind.dtype == torch.int64
    assert_same(listed([center.T, radius, mask, ind.int(), anno.T]), reference(op, case))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: bev.bev_pool_v3(*pooling(1)[:4], torch.tensor([2**32]), GRID),
            "'ranks_bev' has 2147483647",
        ),
        (
            lambda: bev.bev_pool_v3(*pooling(1)[:4], torch.tensor([0.5]), GRID),
            "'ranks_bev' is float32",
        ),
        (lambda: bev.bev_pool_v3(*pooling(1), (2, 2, 2.5, 3, 3)), "attribute 'h' is 2.5"),
        (
            lambda: bev.ball_query(
                0, 1, 4, torch.ones(3, 5), torch.ones(5, 3), frame_counts(5), frame_counts(5)
            ),
            r"expected \[N, 3\]",
        ),
        (
            lambda: bev.ball_query(-1, 1, 4, torch.ones(1, 5, 3), torch.ones(1, 5, 3)),
            "'min_radius' is -1",
        ),
        (
            lambda: bev.voxelization(torch.ones(1, 3), [1] * 3, [0, 0, 0, 1, 1, 1], -2),
            "'max_points' is -2",
        ),
        (lambda: bev.nms3d(np.zeros((1, 7)), torch.ones(1), 0.1), "'boxes' is ndarray"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(onnx_bev.InputError, match=message):
        call()


def test_results_come_back_on_the_inputs_device():
    python(
        """
        import torch, torch._lazy.ts_backend, onnx_bev.torch as bev
        torch._lazy.ts_backend.init()  # a device other than the CPU that needs no hardware
        x, mask = torch.tensor([[1.0, 2.0]]), torch.tensor([[0, 1]], dtype=torch.uint8)
        moved = x.to("lazy").requires_grad_()
        y = bev.select_with_bytes_mask(moved, 5.0, mask)
        y.sum().backward()
        assert (y.device.type, moved.grad.device.type) == ("lazy", "lazy")
        assert (y.cpu().tolist(), moved.grad.cpu().tolist()) == ([[1, 5]], [[1, 0]])
        assert bev.select_with_bytes_mask(x.to("meta"), 5.0, mask.to("meta")).is_meta
    """,
        with_torch=True,
    )


def test_data_loader_workers_after_the_parent_used_threads():
    python(
        """
        import torch, onnx_bev.torch as bev
        feats, coords = torch.ones(100_000, 16), torch.zeros(100_000, 4, dtype=torch.int32)
        coords[::2, 0] = 1
        def pooled(batch):
            torch.set_num_threads(1)
            return bev.bev_pool(feats * batch[0], coords, 1, 1, 2, 1).max().item()
        assert bev.bev_pool(feats, coords, 1, 1, 2, 1).max() == 50_000
        loader = torch.utils.data.DataLoader([1, 2, 3], num_workers=2, collate_fn=pooled, timeout=120)
        assert list(loader) == [50_000, 100_000, 150_000]
    """,
        with_torch=True,
    )
