"""What is inferred for onnx's own node tests holds in real runs of onnxruntime."""

import contextlib
import functools
import importlib
import pkgutil
import warnings
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_tests

from onnx_bev._passes.files.loading import load
from onnx_bev._passes.graph.values import dtype_of, shape_of
from onnx_bev._passes.resolving.resolve import resolve
from onnx_bev._passes.shapes import by_onnx, trust

OPSETS = (23, 21)  # the oldest onnxruntime opens 23, but has some operators only up to 21
FORMS = {  # how an input's shape is declared, and the first input that is made a constant
    "fed": (lambda slot, shape: shape, 99),
    "fixed": (lambda slot, shape: shape, 0),
    "named sizes": (lambda slot, shape: [f"n{slot}_{axis}" for axis in range(len(shape))], 99),
    "named sizes, then fixed": (lambda slot, shape: [f"n{axis}" for axis in range(len(shape))], 1),
    "no rank, then fixed": (lambda slot, shape: None, 1),
}


def onnx_cases():
    """Importing a module makes its cases. Their expected values are not used, and pools' are slow."""
    with (
        warnings.catch_warnings(),
        mock.patch("onnx.reference.ops.op_pool_common.pool", return_value=np.zeros(1, "f4")),
    ):
        warnings.simplefilter("ignore")
        state = np.random.get_state()
        for module in pkgutil.iter_modules(node_tests.__path__):
            importlib.import_module(f"{node_tests.__name__}.{module.name}")
        np.random.set_state(state)
    return [case for case in node_tests._NodeTestCases if len(case.model.graph.node) == 1]


def undeclared(case, newest_opset):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version = 10
    for opset in model.opset_import:
        opset.version = min(opset.version, newest_opset)
    for output in model.graph.output:
        output.ClearField("type")
    return model


def feed_of(case):
    """The case's inputs, or None unless all are plain tensors."""
    feed = {}
    for value, item in zip(case.model.graph.input, case.data_sets[0][0], strict=True):
        array = numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item
        if not isinstance(array, np.ndarray | np.generic):
            return None
        feed[value.name] = np.asarray(array)
    return feed


def run(case, feed):
    """The model and its results, or None if onnxruntime lacks the operator or the type."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for model in (undeclared(case, opset) for opset in OPSETS):
        with contextlib.suppress(Exception):
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            return model, session.run(None, feed)
    return None


def kind_of(case):
    """Many cases differ only in types or values."""
    graph = case.model.graph
    (node,) = graph.node
    shapes = [value.type.tensor_type.shape for value in (*graph.input, *graph.output)]
    names = [item.name for item in node.attribute]
    return node.op_type, *names, *(shape.SerializeToString() for shape in shapes)


@functools.cache
def real_runs():
    """Name, model, feed and results, for a case of each kind."""
    runs = {}
    for case in onnx_cases():
        kind, feed = kind_of(case), feed_of(case)
        if kind not in runs and feed is not None and (outcome := run(case, feed)):
            runs[kind] = case.name, outcome[0], feed, outcome[1]
    return list(runs.values())


def in_form(original, feed, form):
    """The model, and the sizes that its names stand for."""
    declare, first_constant = FORMS[form]
    model, sizes = onnx.ModelProto(), {}
    model.CopyFrom(original)
    model.graph.ClearField("input")
    for slot, (name, array) in enumerate(feed.items()):
        if slot >= first_constant:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
            continue
        shape, dtype = declare(slot, array.shape), helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        sizes.update(zip(shape or (), array.shape, strict=False))
    return model, sizes


def holds(value, result, sizes):
    if not isinstance(value.type, ir.TensorType):
        return value.type is None or not isinstance(result, np.ndarray)
    if result.dtype.kind in "fib" and dtype_of(value) != result.dtype.name:
        return False
    shape = shape_of(value)
    if shape is None:
        return True
    pairs = zip(shape, result.shape, strict=False)
    return len(shape) == result.ndim and all(sizes.get(dim, dim) in (None, n) for dim, n in pairs)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_inferred_shapes_hold(form):
    wrong, complete = [], 0
    for name, original, feed, results in real_runs():
        model, sizes = in_form(original, feed, form)
        loaded = load(model)
        resolve(loaded)
        complete += all(
            value.shape and value.shape.is_static() for value in loaded.model.graph.outputs
        )
        by_onnx.fill_in(loaded.model)
        for value, result in zip(loaded.model.graph.outputs, results, strict=True):
            if not holds(value, result, sizes):
                wrong.append(f"{name}: {value.shape} for {np.shape(result)}")
    assert not wrong
    assert form != "fixed" or complete > 0.7 * len(real_runs())


def test_every_believed_rule_was_run():
    tried = {model.graph.node[0].op_type for _, model, _, _ in real_runs()}
    assert {*trust.LIBRARY, *trust.ONNX} - tried == set()
