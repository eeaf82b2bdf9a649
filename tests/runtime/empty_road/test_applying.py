"""When the session skips the empty road, and when it does not. Nothing here is timed."""

import gc
import io
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx import numpy_helper

import onnx_bev
from onnx_bev._cli.main import main
from onnx_bev._runtime import bridge
from onnx_bev._runtime.empty_road import program, winograd
from tests.runtime.empty_road.support import (
    SKIPPED,
    Network,
    at_any_cost,
    backbone,
    outcome,
    reports,
)
from tests.support import assert_same, options, python, stock

LEVELS = onnxruntime.GraphOptimizationLevel


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def op_types(session):
    """Those of the private model's main graph, which run whichever way a frame goes."""
    return [node.op_type for node in onnx.load_from_string(session._model_bytes).graph.node]


@pytest.mark.parametrize("spelling", ["channels last", "heights", "by element", "fed sizes"])
def test_each_run_decides_for_itself(spelling, monkeypatch):
    net, model = backbone(spelling)
    session = onnx_bev.InferenceSession(model, options(1))
    assert "100% of the cells" in outcome(model, net.feed(9000), session)  # Winograd alone pays
    monkeypatch.setattr(program, "_HIGHEST_COST", 0.5)
    for count, expected in [
        (30, SKIPPED),
        (2000, "too little"),
        (9000, "too little"),
        (0, SKIPPED),
    ]:
        assert expected in outcome(model, net.feed(count), session)
    assert "Conv" not in op_types(session)
    assert ("ScatterND" in op_types(session)) == (spelling == "fed sizes")


@pytest.mark.parametrize("spelling", ["heights", "fed sizes"])
def test_few_cells_are_copied_and_computed(spelling, monkeypatch):
    copied, tiles, invoke, convolve = [], [], bridge._invoke, winograd.convolve
    monkeypatch.setattr(
        bridge, "_invoke", lambda target, arrays: copied.extend(arrays) or invoke(target, arrays)
    )
    monkeypatch.setattr(
        winograd, "convolve", lambda *args: tiles.append(args[-1] - args[-2]) or convolve(*args)
    )
    net, model = backbone(spelling)
    assert SKIPPED in outcome(model, net.feed(10))
    slices = 96 * (32 + 1) if spelling == "fed sizes" else 0  # they show a scanned canvas's sizes
    assert sum(array.size for array in copied) < 10 * 40 + slices
    assert len(tiles) == 2 and max(tiles) < 10 * 4 + 9  # a 5x5 patch each, and the edges


@pytest.mark.parametrize("spelling", ["heights", "fed sizes"])
def test_an_open_session_keeps_no_graph_alive(spelling):
    def count_graphs():
        gc.collect()
        return sum(type(item) is ir.Graph for item in gc.get_objects())

    net, model = backbone(spelling)
    outcome(model, net.feed(9))  # the first session imports modules
    before = count_graphs()
    session = onnx_bev.InferenceSession(model)
    assert SKIPPED in outcome(model, net.feed(9), session)
    assert count_graphs() <= before


@pytest.mark.parametrize("level", [LEVELS.ORT_ENABLE_ALL, LEVELS.ORT_ENABLE_BASIC])
def test_memory_patterns_are_off_only_where_the_road_is_skipped(level):
    chosen = options(1)
    chosen.graph_optimization_level = level
    session = onnx_bev.InferenceSession(backbone()[1], chosen)
    assert session._sess.session_options.enable_mem_pattern == (not reports(session))
    assert chosen.enable_mem_pattern and session.get_session_options().enable_mem_pattern


def test_repeated_and_negative_indices():
    net, model = backbone()
    feed = net.feed(4)
    feed["cells"][:] = [[0, 95, 3], [-1, -1, 3], [0, -96, -96], [0, 95, 3]]
    assert SKIPPED in outcome(model, feed)


def test_a_measured_canvas_is_not_made():
    net = Network((1, 2, 5, 5))
    canvas = net.canvas()
    height = net.op("Cast", net.op("Shape", canvas, start=-2, end=3), to=1)
    model = net.model(net.conv(canvas, 2, 16), height)
    with at_any_cost():
        session = onnx_bev.InferenceSession(model)
        assert SKIPPED in outcome(model, net.feed(3), session)
    assert "ScatterND" not in op_types(session)


def with_stale_sizes(fill, fed):
    """A canvas of 4 x 6 whose shapes were inferred, and then some of its sizes made inputs."""
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[N, 2] f, int64[N, 1] i) => (float[B, 3, H, W] y)
        <int64[2] flat = {{24, 2}}, int64[4] grid = {{1, -1, 6, 2}}, float[1] fill = {{{fill}}}> {{
            z = Expand(fill, flat)  c = ScatterND(z, i, f)  r = Reshape(c, grid)
            x = Transpose<perm = [0, 3, 1, 2]>(r)  a = Conv<pads = [1, 1, 1, 1]>(x, w)  y = Relu(a) }}""")
    weight = np.random.default_rng(0).normal(size=(3, 2, 3, 3)).astype("f4")
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    model.graph.value_info.extend(onnx.shape_inference.infer_shapes(model).graph.value_info)
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name in fed]:
        model.graph.initializer.remove(tensor)
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 7, tensor.dims))
    return model


PILLARS = {"f": np.float32([[1, 2], [3, 4]]), "i": np.int64([[5], [14]])}


@pytest.mark.parametrize("fill", [0, 1], ids=["scatter", "scan"])
@pytest.mark.parametrize(
    ("name", "declared", "other"),
    [("flat", [24, 2], [18, 2]), ("grid", [1, 4, -1, 2], [1, -1, 4, 2])],
)
def test_a_canvas_of_another_size_than_declared_is_refused(fill, name, declared, other):
    model = with_stale_sizes(fill, [name])
    with at_any_cost():
        session = onnx_bev.InferenceSession(model)
        assert SKIPPED in outcome(model, PILLARS | {name: np.int64(declared)}, session)
        with pytest.raises(onnx_bev.InputError, match=r"after 'x': .* declares .* value_info"):
            session.run(None, PILLARS | {name: np.int64(other)})
    assert ("ScatterND" in op_types(session)) == bool(fill)


def test_a_scanned_canvas_of_no_frames():
    net, model = backbone("fed sizes")
    assert "ran densely" in outcome(model, net.feed(0) | {"sizes": np.int64([0, 96, 96, 32])})


@pytest.mark.parametrize(("size", "is_tried"), [((3, 3), False), ((15, 15), False), ((5, 5), True)])
def test_planning_is_priced_by_the_taps(size, is_tried):
    channels = 64 if is_tried else 16
    net = Network((1, channels, 128, 128))
    model = net.model(net.conv(net.canvas(), channels, channels, size))
    assert bool(reports(onnx_bev.InferenceSession(model))) == is_tried


def test_a_wide_window_that_does_not_pay_is_planned_in_little_memory():
    net = Network((1, 32, 96, 96))
    model = net.model(net.conv(net.canvas(), 32, 32, (15, 15), pads=[7] * 4))
    session, feed = onnx_bev.InferenceSession(model, options(1)), net.feed(200)
    assert "too little" in outcome(model, feed, session)
    tracemalloc.start()
    session.run(None, feed)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 96 * 96 * 225 * 4 / 2  # half of a table with every cell's taps


def test_two_canvases_and_a_reader_in_a_subgraph():
    net = Network((1, 2, 5, 5))
    first, second = net.conv(net.canvas(), 2, 3), net.conv(net.canvas("heights"), 2, 3)
    branch = onnx.parser.parse_graph(f"b () => (float y) {{ y = Add({first}, {second}) }}")
    branch.output[0].type.tensor_type.ClearField("shape")
    is_wide = net.op("Greater", net.op("Gather", "sizes", 2), 0)
    model = net.model(net.op("If", is_wide, then_branch=branch, else_branch=branch))
    with at_any_cost():
        assert outcome(model, net.feed(3)).count(SKIPPED) == 2


UNKNOWN = {
    "groups": lambda net, x: net.op("Conv", x, net.random(4, 2, 1, 1), group=2),
    "same padding": lambda net, x: net.conv(x, 4, 4, auto_pad="SAME_UPPER"),
    "overlapping upsampling": lambda net, x: net.conv(x, 4, 4, op_type="ConvTranspose"),
    "infinite weight": lambda net, x: net.op("Conv", x, np.full((1, 4, 1, 1), np.inf, "f4")),
    "reflection": lambda net, x: net.op("Pad", x, [0, 0, 1, 1] * 2, mode="reflect"),
    "padding with ones": lambda net, x: net.op("Pad", x, [0, 0, 1, 1] * 2, np.float32(1)),
    "cropping": lambda net, x: net.op("Pad", x, [0, 0, -1, 0] * 2),
    "bilinear": lambda net, x: net.op("Resize", x, "", np.float32([1, 1, 2, 2]), mode="linear"),
    "odd scale": lambda net, x: net.op("Resize", x, "", np.float32([1, 1, 1.5, 2])),
    "constant by column": lambda net, x: net.op("Add", x, net.random(4)),
    "side by side": lambda net, x: net.op("Concat", x, x, axis=3),
    "pooling": lambda net, x: net.op("MaxPool", x, kernel_shape=[2, 2]),
}


@pytest.mark.parametrize("layer", UNKNOWN)
def test_a_stack_ends_at_an_unknown_layer(layer):
    net = Network((1, 2, 6, 6))
    model = net.model(UNKNOWN[layer](net, net.conv(net.canvas(), 2, 4)))
    with at_any_cost():
        report = outcome(model, net.feed(3))
    assert report.startswith("1 convolution ") and SKIPPED in report


def test_maps_that_broadcast_run_densely():
    net = Network((1, 2, 3, 3))
    canvas = net.canvas()
    model = net.model(net.op("Add", net.conv(canvas, 2, 4), net.conv(canvas, 2, 4, (1, 1))))
    with at_any_cost():
        assert "different sizes" in outcome(model, net.feed(3))


def test_an_image_network_and_a_cheap_stack_go_to_onnxruntime_as_they_are():
    net = Network((1, 32, 96, 96))
    image = net.op("Reshape", "features", [1, 96, 96, 32])
    edited = net.op("ScatterND", image, [[0, 0, 0]], np.zeros((1, 32), "f4"))
    images = net.model(net.conv(net.op("Transpose", edited, perm=[0, 3, 1, 2]), 32, 256))
    net = Network((1, 4, 9, 9))
    for model in (images, net.model(net.conv(net.canvas(), 4, 4))):
        assert onnx_bev.InferenceSession(model)._model_bytes == model.SerializeToString()


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("graph_optimization_level", LEVELS.ORT_ENABLE_EXTENDED),
        ("graph_optimization_level", LEVELS.ORT_DISABLE_ALL),
        ("optimized_model_filepath", "optimised.onnx"),
    ],
)
def test_options_that_turn_it_off(setting, value):
    chosen = options(1)
    chosen.log_severity_level = 3
    setattr(chosen, setting, value)
    assert not reports(onnx_bev.InferenceSession(backbone()[1], chosen))


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("spelling", ["heights", "fed sizes"])
def test_another_provider_gets_the_dense_layers(spelling):
    net, model = backbone(spelling)
    others = [("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
    assert not reports(onnx_bev.InferenceSession(model, providers=others))

    session = onnx_bev.InferenceSession(model, providers=["CPUExecutionProvider"])
    session.set_providers(["CPUExecutionProvider"])
    assert SKIPPED in outcome(model, net.feed(9), session)
    for _ in range(2):
        session.set_providers(others)
        outcome(model, net.feed(9), session)
        original = [node.op_type for node in model.graph.node]
        assert sorted(op_types(session)) == sorted(original)


def by_name(chosen, weights):
    chosen.add_external_initializers(list(weights), list(weights.values()))


def by_sharing(chosen, weights):
    for name, value in weights.items():
        chosen.add_initializer(name, value)


@pytest.mark.parametrize("supply", [None, "options alone", by_name, by_sharing])
def test_external_and_replaced_weights_serve_both_ways(supply):
    net, model = backbone()
    saved = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(saved, "road.onnx", save_as_external_data=supply is not by_sharing)
    chosen, weights = supply and options(1), {}
    if callable(supply):
        for tensor in [tensor for tensor in model.graph.initializer if len(tensor.dims) == 4]:
            doubled = 2 * numpy_helper.to_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(doubled, tensor.name))
            weights[tensor.name] = onnxruntime.OrtValue.ortvalue_from_numpy(doubled)
        supply(chosen, weights)
    session = onnx_bev.InferenceSession("road.onnx", chosen)
    assert SKIPPED in outcome(model, net.feed(9), session)
    huge = net.feed(9)
    huge["features"][0] = 1e35
    assert "ran densely" in outcome(model, huge, session)


def test_a_weight_that_can_be_fed_is_left_alone():
    net = Network((1, 2, 6, 6))
    model = net.model(net.conv(net.canvas(), 2, 4, bias=False))
    name = model.graph.node[-1].input[1]
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, None))
    with at_any_cost():
        assert not outcome(model, net.feed(3) | {name: np.ones((4, 2, 3, 3), "f4")})


def test_threads_share_a_session():
    net, model = backbone()
    session, plain = onnx_bev.InferenceSession(model, options(2)), stock(model, 1)
    feeds = [net.feed(count) for count in (5, 9000, 40, 0) * 3]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    for result, feed in zip(results, feeds, strict=True):
        assert_same(result, plain.run(None, feed))


def test_bad_inputs_fail_as_in_onnxruntime():
    code = """
        import numpy as np, onnx_bev, pytest
        from tests.runtime.empty_road.support import SKIPPED, backbone, outcome

        faults = {
            "channels last": [
                ({"cells": np.int64([[0, 96, 0]])}, "invalid indice"),
                ({"cells": np.int64([[0, 0, -2**63]])}, "invalid indice"),
                ({"cells": np.zeros((2, 3), "i8")}, "updates tensor"),
            ],
            "fed sizes": [
                ({"sizes": np.int64([1, 96, 96, 8])}, "updates tensor"),
                ({"sizes": np.int64([1, 9, 9, 32])}, "Concat"),
            ],
        }
        for spelling, changes in faults.items():
            net, model = backbone(spelling)
            session = onnx_bev.InferenceSession(model)
            for change, message in changes:
                with pytest.raises(Exception, match=message):
                    session.run(None, net.feed(1) | change)
            assert SKIPPED in outcome(model, net.feed(1), session)
    """
    python(code)


def test_the_profile_says_what_was_done(capsys):
    net, model = backbone()
    onnx.save(model, "road.onnx")
    np.savez("in.npz", **net.feed(9))
    assert main(["run", "road.onnx", "in.npz", "--profile"]) == 0
    printed = capsys.readouterr().out
    assert "onnx_bev::SparseLayers" in printed and f"{SKIPPED}, and computed" in printed


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("scatter", ["dense", "pillars", "bev_pool"])
@pytest.mark.slow
def test_both_exporters(scatter, dynamo):
    torch = pytest.importorskip("torch")
    import onnx_bev.torch as bev

    nn = torch.nn

    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            self.fine = nn.Sequential(
                nn.ZeroPad2d(1), nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.SiLU()
            )
            self.coarse = nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU6())
            self.up = nn.Sequential(nn.ConvTranspose2d(8, 8, 2, 2), nn.BatchNorm2d(8), nn.ReLU())
            self.head = nn.Conv2d(16, 2, 1)

        def canvas(self, features, cells):
            if scatter == "dense":
                return (
                    bev.spconv.SparseConvTensor(features, cells, [1, 8, 8], 1).dense().flatten(1, 2)
                )
            if scatter == "bev_pool":
                return bev.bev_pool(features, cells.flip(1), 1, 1, 8, 8).squeeze(2)
            canvas = torch.zeros(4, 64)
            canvas[:, (cells[:, 2] * 8 + cells[:, 3]).long()] = features.t()
            return torch.stack([canvas]).view(1, 4, 8, 8)

        def forward(self, features, cells):
            fine = self.fine(self.canvas(features, cells))
            coarse = self.coarse(fine)
            repeated = nn.functional.interpolate(coarse, scale_factor=2)
            return self.head(torch.cat([fine + repeated, self.up(coarse)], 1))

    network, file = Detector().eval(), io.BytesIO()
    feed = {
        "features": torch.rand(3, 4),
        "cells": torch.tensor([[0, 0, y, 7] for y in (0, 2, 5)]).int(),
    }
    args = network, tuple(feed.values())
    if dynamo:
        model = torch.onnx.export(*args, input_names=list(feed), verbose=False).model_proto
    else:
        torch.onnx.export(*args, file, input_names=list(feed), dynamo=False)
        model = file.getvalue()
    with at_any_cost():
        session = onnx_bev.InferenceSession(model)
        results = session.run(None, {name: tensor.numpy() for name, tensor in feed.items()})
    assert_same(results, [network(**feed).detach()])
    assert SKIPPED in reports(session)[0] and "Conv" not in op_types(session)
