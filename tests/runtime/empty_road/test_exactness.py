"""Random stacks of layers give what stock onnxruntime gives, by the fast path."""

from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx_bev
from onnx_bev._cli.main import main
from onnx_bev._compute import context, nonzeros, simd
from onnx_bev._passes.empty_road import lowering, stacks
from onnx_bev._runtime.empty_road import program
from tests.ops.support import WILD, seeded
from tests.runtime.empty_road.support import SKIPPED, Network, at_any_cost, backbone, outcome
from tests.support import assert_same, options, stock

SPELLINGS = ["channels last", "heights", "by element", "fed sizes", "onto ones"]
ACTIVATIONS = [
    ("Relu", {}),
    ("LeakyRelu", {}),
    ("LeakyRelu", {"alpha": 0.3}),
    ("Elu", {"alpha": 0.5}),
    ("Sigmoid", {}),
    ("HardSigmoid", {"alpha": 0.3}),
    ("Tanh", {}),
    ("Identity", {}),
]
channel_counts = st.sampled_from([1, 3, 16, 21, 32])


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


class Map(NamedTuple):
    name: str
    channels: int
    size: tuple


def plain_conv(draw, net, x, channels=None):
    channels = channels or draw(channel_counts)
    name = net.conv(x.name, x.channels, channels, bias=draw(st.booleans()), pads=[1] * 4)
    return Map(name, channels, x.size)


def any_conv(draw, net, x):
    size, strides, dilations = draw(pairs(1, 3)), draw(pairs(1, 3)), draw(pairs(1, 2))
    if draw(st.booleans()):
        size, strides, dilations = (3, 3), (1, 1), (1, 1)
    reach = (np.array(size) - 1) * dilations + 1
    before = np.array(draw(pairs(0, 2)))
    after = np.maximum(draw(pairs(0, 2)), reach - before - x.size)
    channels, pads = draw(channel_counts), [*before.tolist(), *after.tolist()]
    name = net.conv(
        x.name, x.channels, channels, size, pads=pads, strides=strides, dilations=dilations
    )
    return Map(name, channels, tuple(((before + x.size + after - reach) // strides + 1).tolist()))


def upsampled(draw, net, x):
    block, channels = draw(pairs(1, 3)), x.channels
    if max(x.size) > 30:
        return x
    if draw(st.booleans()):
        channels = draw(channel_counts)
        name = net.conv(x.name, x.channels, channels, block, op_type="ConvTranspose", strides=block)
    else:
        as_pytorch = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        attrs = draw(st.sampled_from([{}, as_pytorch, {"nearest_mode": "round_prefer_ceil"}]))
        name = net.op("Resize", x.name, np.float32([]), np.float32([1, 1, *block]), **attrs)
    return Map(name, channels, (x.size[0] * block[0], x.size[1] * block[1]))


def padded(draw, net, x):
    (top, left), (bottom, right) = draw(pairs(0, 2)), draw(pairs(0, 2))
    name = net.op("Pad", x.name, [0, 0, top, left, 0, 0, bottom, right])
    return Map(name, x.channels, (top + x.size[0] + bottom, left + x.size[1] + right))


def activated(draw, net, x):
    op_type, attrs = draw(st.sampled_from(ACTIVATIONS + [("HardSwish", {})] * (net.opset >= 14)))
    return x._replace(name=net.op(op_type, x.name, **attrs))


def clipped(draw, net, x):
    limits = draw(st.sampled_from([[np.float32(0)], ["", np.float32(1)], np.float32([-1, 0.5])]))
    return x._replace(name=net.op("Clip", x.name, *limits))


def scaled(draw, net, x):
    if draw(st.booleans()):
        return x._replace(name=net.batch_norm(x.name, x.channels))
    shape = draw(st.sampled_from([(), (x.channels, 1, 1), (1, x.channels, 1, 1)]))
    operands = draw(st.permutations([x.name, net.random(*shape)]))
    return x._replace(name=net.op(draw(st.sampled_from(["Add", "Sub", "Mul"])), *operands))


def residual(draw, net, x):
    branch = activated(draw, net, plain_conv(draw, net, x, draw(st.sampled_from([1, x.channels]))))
    operands = draw(st.permutations([x.name, branch.name]))
    return x._replace(name=net.op(draw(st.sampled_from(["Add", "Sub", "Mul"])), *operands))


def concatenated(draw, net, x):
    parts = draw(st.permutations([x, plain_conv(draw, net, x)]))
    name = net.op("Concat", *(part.name for part in parts), axis=draw(st.sampled_from([1, -3])))
    return Map(name, sum(part.channels for part in parts), x.size)


LAYERS = [any_conv, any_conv, upsampled, padded, activated, clipped, scaled, residual, concatenated]


@st.composite
def networks(draw, spellings=SPELLINGS):
    """A Network and its model, which has some inner maps among its outputs too."""
    batch, channels, size = (
        draw(st.integers(1, 3)),
        draw(st.sampled_from([2, 16])),
        draw(pairs(1, 14)),
    )
    opset, seed = draw(st.sampled_from([11, 13, 18, 20])), draw(st.integers(0, 99))
    net = Network((batch, channels, *size), opset, seed)
    x = Map(net.canvas(draw(st.sampled_from(spellings))), channels, size)
    maps = [x, any_conv(draw, net, padded(draw, net, x) if draw(st.booleans()) else x)]
    for layer in draw(st.lists(st.sampled_from(LAYERS), min_size=1, max_size=7)):
        maps.append(layer(draw, net, maps[-1]))
    outputs = {maps[-1].name, *(x.name for x in draw(st.lists(st.sampled_from(maps), max_size=2)))}
    if draw(st.booleans()):
        outputs.add(net.op("Transpose", maps[-1].name, perm=[0, 2, 3, 1]))
    return net, net.model(*sorted(outputs))


@settings(seeded, max_examples=120)
@given(networks())
def test_any_stack_from_an_empty_canvas_to_a_full_one(network):
    net, model = network
    with at_any_cost():
        session = onnx_bev.InferenceSession(model, options(1))
        for count in (0, 1, 5, 10_000):
            assert SKIPPED in outcome(model, net.feed(count), session)


def lowered(model, highest_cost):
    with mock.patch.object(lowering, "_HIGHEST_COST", highest_cost):
        return onnx_bev.lower(model, skip_empty_road=True)


@settings(seeded, max_examples=60)
@given(networks([name for name in SPELLINGS if name != "fed sizes"]))
def test_any_lowered_stack_from_an_empty_canvas_to_a_full_one(network):
    net, model = network
    skipping = lowered(model, highest_cost=np.inf)
    op_types = [node.op_type for node in skipping.graph.node]
    assert "If" in op_types and "Conv" not in op_types
    for count in (0, 1, 5, 10_000):
        feed = net.feed(count)
        assert_same(stock(skipping, 1).run(None, feed), stock(model, 1).run(None, feed))


@pytest.mark.parametrize("spelling", ["heights", "by element"])
def test_a_lowered_stack_decides_in_each_run(spelling):
    net, model = backbone(spelling)
    skipping = onnx_bev.lower(model, skip_empty_road=True)
    (choice,) = (node for node in skipping.graph.node if node.op_type == "If")
    skipping.graph.output.append(onnx.ValueInfoProto(name=choice.input[0]))
    session, dense = stock(skipping, 1), stock(model, 1)
    for count, expected in [(30, True), (3000, False), (0, True)]:
        feed = net.feed(count)
        feed["cells"][:1] -= np.int64([0, 96, 96]) * (spelling == "heights")  # from the end
        *results, skips = session.run(None, feed)
        assert skips == expected
        assert_same(results, dense.run(None, feed))
    with pytest.raises(Exception, match="invalid indice"):
        session.run(None, net.feed(1) | {"cells": np.int64([[0, 96, 0]])})


def test_a_canvas_of_unknown_size_is_lowered_as_it_is(tmp_path, capsys):
    onnx.save(backbone("fed sizes")[1], tmp_path / "in.onnx")
    assert main(["lower", f"{tmp_path}/in.onnx", f"{tmp_path}/out.onnx", "--skip-empty-road"]) == 0
    assert "none skips a cell" in capsys.readouterr().out


def with_a_gathered_head(draw, net, x):
    """A model that gives some rows of a head, chosen by the first columns of `cells`."""
    hidden = activated(draw, net, concatenated(draw, net, x) if draw(st.booleans()) else x)
    parts, width = draw(pairs(1, 3))
    head = plain_conv(draw, net, activated(draw, net, plain_conv(draw, net, hidden)), parts * width)
    count = net.shape[0] * x.size[0] * x.size[1] * parts
    rows = net.op("Reshape", net.op("Transpose", head.name, perm=[0, 2, 3, 1]), [1, count, width])
    spread = net.op("Mod", net.op("MatMul", "cells", [101, 37, 7]), 2 * count)
    indices = net.op("Sub", spread, count)  # half of them count from the end
    return net.model(net.op("Gather", rows, indices, axis=1), x.name)


@settings(seeded, max_examples=25)
@given(st.data())
def test_a_head_is_computed_only_where_it_is_gathered(data):
    net = Network((data.draw(st.integers(1, 2)), 2, 9, 7))
    first = any_conv(data.draw, net, Map(net.canvas(), 2, (9, 7)))
    model = with_a_gathered_head(data.draw, net, first)
    with at_any_cost():
        session = onnx_bev.InferenceSession(model, options(1))
        for count in (0, 3, 200):
            assert SKIPPED in outcome(model, net.feed(count), session)
        wild = net.feed(3)
        wild["features"][0] = 1e35
        assert "ran densely" in outcome(model, wild, session)
    private = onnx.load_from_string(session._model_bytes)
    assert any(node.op_type.startswith("SelectedCells") for node in private.graph.node)
    with pytest.warns(UserWarning, match="Specified provider"):
        session.set_providers(["CUDAExecutionProvider", "CPUExecutionProvider"])
    outcome(model, net.feed(3), session)


@pytest.mark.parametrize("size", [(8, 8), (13, 6)])
def test_a_residual_block_on_images(size):
    """It ends at the strided Conv, which onnxruntime does better."""
    net = Network((2, 16, *size))
    image = net.op("Tanh", net.canvas())
    hidden = net.op("Relu", net.conv(image, 16, 32, pads=[1] * 4))
    block = net.op("Relu", net.op("Add", net.conv(hidden, 32, 16, pads=[1] * 4), image))
    last = net.conv(net.conv(block, 16, 16), 16, 4, strides=[2, 2])
    model = net.model(last, net.conv(net.canvas(), 16, 1))  # a canvas brings the session in
    with (
        at_any_cost(),
        mock.patch.object(stacks, "_LEAST_IMAGE", 1),
        mock.patch.object(program, "may_pay", return_value=True),
    ):
        session = onnx_bev.InferenceSession(model, options(1))
        for count in (500, 40):
            assert f"3 convolutions after {image!r}: computed every cell" in outcome(
                model, net.feed(count), session
            )


def test_a_huge_value_does_not_disturb_the_open_road():
    net = Network((1, 16, 24, 24))
    model, feed = net.model(net.conv(net.canvas(), 16, 16, pads=[1] * 4)), net.feed(1)
    feed["cells"][0], feed["features"][0] = (0, 3, 3), 1e12
    with at_any_cost():
        (found,) = onnx_bev.InferenceSession(model).run(None, feed)
    assert_same([found[..., 8:, :]], [stock(model, 1).run(None, feed)[0][..., 8:, :]])


@settings(seeded, max_examples=30)
@given(networks(), st.sampled_from([*WILD, 1e20]))
def test_any_stack_with_a_wild_value(network, value):
    net, model = network
    feed = net.feed(4)
    feed["features"][0, 0] = value
    with at_any_cost():
        report = outcome(model, feed)
    assert np.isfinite(value) or "infinite or NaN" in report


@pytest.mark.parametrize(("size", "channels"), [((3, 3), 16), ((1, 1), 16), ((1, 1), 64)])
def test_an_overflow_that_a_relu_would_hide_is_left_to_onnxruntime(size, channels):
    net = Network((1, channels, 6, 6))
    huge = net.op("Conv", net.canvas(), np.full((channels, channels, *size), -1e30, "f4"))
    feed = net.feed(3)
    feed["features"][:] = 1e20 * (np.arange(channels) % 2)
    with at_any_cost():
        assert "infinite or NaN" in outcome(net.model(net.op("Relu", huge)), feed)


@pytest.mark.parametrize("count", [0, 7, 900])
def test_wide_layers_after_a_relu_skip_its_zeros(count):
    net = Network((1, 8, 40, 44))
    fine = net.op("Relu", net.conv(net.canvas(), 8, 128, (1, 1), bias=False))
    coarse = net.op("Relu", net.conv(fine, 128, 64, pads=[1] * 4, strides=[2, 2]))
    model = net.model(net.conv(coarse, 64, 64, (2, 2), op_type="ConvTranspose", strides=[2, 2]))
    with at_any_cost(), mock.patch.object(nonzeros, "convolve", wraps=nonzeros.convolve) as kernel:
        assert SKIPPED in outcome(model, net.feed(count))
    assert kernel.call_count == (2 if simd.LANES == 8 else 0)


def test_threads_change_no_bit():
    net, model = backbone()
    feed, results = net.feed(60), []
    with mock.patch.object(context, "_WAKE_NS", 1):
        for threads in (1, 3):
            results.append(onnx_bev.InferenceSession(model, options(threads)).run(None, feed))
    assert all(map(np.array_equal, *results))


def test_a_later_scale_applies_to_an_earlier_shift():
    net = Network((1, 2, 6, 6))
    normalised = net.batch_norm(net.conv(net.canvas(), 2, 4), 4)
    model = net.model(net.op("Mul", normalised, np.float32([2, -3, 0.5, 4]).reshape(4, 1, 1)))
    with at_any_cost():
        assert SKIPPED in outcome(model, net.feed(3))


@settings(seeded, max_examples=12)
@given(pairs(2, 6), pairs(1, 3), pairs(1, 2), pairs(0, 3), st.sampled_from([2, 20]))
def test_wide_windows(size, strides, dilations, pads, outputs):
    net = Network((2, 3, 17, 19))
    attrs = {"strides": strides, "dilations": dilations, "pads": [*pads, *pads[::-1]]}
    model = net.model(net.conv(net.canvas(), 3, outputs, (size[0] + 2, size[1] + 1), **attrs))
    with at_any_cost():
        assert SKIPPED in outcome(model, net.feed(5))
