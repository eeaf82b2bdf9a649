"""Small networks on a scattered canvas, and what a session did with them."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnx_bev
from onnx_bev._passes.empty_road import entries
from onnx_bev._runtime.empty_road import applying, program
from tests.support import assert_same, options, stock

SKIPPED = "skipped the empty road"


class Network:
    """Builds a model from `cells` and `features`. Each method adds nodes and returns a name."""

    def __init__(self, shape, opset=18, seed=0):
        self.shape, self.opset, self.rng = shape, opset, np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self._names = (f"v{number}" for number in itertools.count())

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), next(self._names)))
        return self.weights[-1].name

    def random(self, *shape, scale=1.0):
        return self.constant(np.float32(self.rng.normal(0, scale, shape)))

    def op(self, op_type, *inputs, **attrs):
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self.nodes.append(helper.make_node(op_type, names, [next(self._names)], **attrs))
        return self.nodes[-1].output[0]

    def canvas(self, spelling="channels last"):
        """`[B, C, H, W]`, with each row of `features` at the (frame, y, x) in `cells`."""
        b, c, h, w = self.shape
        if spelling == "heights":  # as `dense()` and a view make it, with the features at z = 1
            frame, place = (self.op("Gather", "cells", axes, axis=1) for axes in ([0], [1, 2]))
            z = self.op("Add", self.op("Mul", frame, 0), 1)
            cells = self.op("Concat", frame, z, place, axis=1)
            half = self.op("Slice", "features", [0], [c // 2], [1])
            grid = self.op(
                "ScatterND", self.op("ConstantOfShape", [b, 2, h, w, c // 2]), cells, half
            )
            return self.op("Reshape", self.op("Transpose", grid, perm=[0, 4, 1, 2, 3]), self.shape)
        if spelling == "by element":  # as `canvas[:, cells] = features.t()` is traced
            flat = self.op("MatMul", "cells", [[0, h * w], [0, w], [0, 1]])
            indices = self.op("Add", flat, [[[channel, 0]] for channel in range(c)])
            zeros = self.constant(np.zeros((c, b * h * w), "f4"))
            grid = self.op("ScatterND", zeros, indices, self.op("Transpose", "features"))
            return self.op("Transpose", self.op("Reshape", grid, [c, b, h, w]), perm=[1, 0, 2, 3])
        sizes = "sizes" if spelling == "fed sizes" else [b, h, w, c]
        fill = np.float32(spelling == "onto ones")
        grid = self.op("ScatterND", self.op("Expand", fill, sizes), "cells", "features")
        return self.op("Transpose", grid, perm=[0, 3, 1, 2])

    def conv(self, x, inputs, outputs, size=(3, 3), bias=True, op_type="Conv", **attrs):
        channels = (outputs, inputs) if op_type == "Conv" else (inputs, outputs)
        weight = self.random(*channels, *size, scale=(inputs * size[0] * size[1]) ** -0.5)
        return self.op(op_type, x, weight, *([self.random(outputs)] if bias else []), **attrs)

    def batch_norm(self, x, channels):
        variance = np.float32(self.rng.uniform(0.5, 2, channels))
        statistics = [self.random(channels) for _ in range(3)]
        return self.op("BatchNormalization", x, *statistics, variance, epsilon=1e-3)

    def model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info("cells", onnx.TensorProto.INT64, ["N", 3]),
            helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["N", self.shape[1]]),
            helper.make_tensor_value_info("sizes", onnx.TensorProto.INT64, [4]),
        ]
        results = [helper.make_tensor_value_info(name, 1, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "road", inputs, results, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def feed(self, count):
        """`count` distinct cells, of which the first two are opposite corners."""
        b, c, h, w = self.shape
        order = dict.fromkeys([0, b * h * w - 1, *self.rng.permutation(b * h * w)])
        cells = np.unravel_index(np.int64(list(order)[:count]), (b, h, w))
        features = np.float32(self.rng.normal(size=(len(cells[0]), c)))
        return {"cells": np.stack(cells, 1), "features": features, "sizes": np.int64([b, h, w, c])}


def backbone(spelling="channels last"):
    """A network large enough to pay, and its model: two scales, a neck and two heads."""
    net = Network((1, 32, 96, 96))
    fine = net.op("Pad", net.canvas(spelling), [0, 0, 1, 1] * 2)
    fine = net.op("Relu", net.conv(fine, 32, 128))
    fine = net.op("Relu", net.batch_norm(net.conv(fine, 128, 64, pads=[1] * 4), 64))
    coarse = net.op("Relu", net.conv(fine, 64, 64, pads=[1] * 4, strides=[2, 2]))
    coarse = net.conv(coarse, 64, 32, (2, 2), op_type="ConvTranspose", strides=[2, 2])
    both = net.op("Concat", fine, coarse, axis=1)
    scores = net.op("Transpose", net.conv(both, 96, 18, (1, 1)), perm=[0, 2, 3, 1])
    return net, net.model(scores, net.conv(both, 96, 2, pads=[1] * 4))


@contextlib.contextmanager
def at_any_cost():
    """Makes sessions take the fast path for tiny and for full canvases too."""
    with (
        mock.patch.multiple(program, _HIGHEST_COST=np.inf, _HIGHEST_WASTE=np.inf),
        mock.patch.object(entries, "_FULLEST", 1.0),
    ):
        yield


def reports(session):
    return applying.reports(session._bev_kernels.handles)


def outcome(model, feed, session=None):
    """What our session says that it did, once it has agreed with onnxruntime's."""
    session = session or onnx_bev.InferenceSession(model, options(1))
    assert_same(session.run(None, feed), stock(model, 1).run(None, feed))
    return "\n".join(reports(session))
