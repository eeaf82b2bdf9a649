"""Every operator's cases, through the reference, the NumPy functions and the session."""

import importlib
import inspect
import re

import numpy as np
import onnx
import pytest
from hypothesis import is_hypothesis_test
from onnx.reference import ReferenceEvaluator

import onnx_bev
from onnx_bev import functional
from onnx_bev._ops.registry import OPERATORS
from tests.support import (
    OPS,
    arrays,
    assert_same,
    cases,
    feeds,
    integer_inputs,
    model_of,
    reference,
)


def on_arrays(op, inputs, attrs):
    function = getattr(functional, op.array_function)
    extra = {"padded": True} if "padded" in inspect.signature(function).parameters else {}
    results = function(*inputs, **attrs, **extra)
    return [
        result
        for result in (results if isinstance(results, tuple) else [results])
        if result is not None
    ]


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_reference_gives_the_worked_examples(op):
    examples = [case for case in op.part("cases").CASES if case.expected]
    assert examples[0] is op.part("cases").CASES[0]
    for case in examples:
        results = reference(op, case)
        assert_same(
            results,
            [np.array(v, r.dtype) for v, r in zip(case.expected.values(), results, strict=True)],
        )


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_function_has_the_operators_signature(op):
    parameters = list(inspect.signature(getattr(functional, op.array_function)).parameters)
    assert parameters[: len(op.inputs)] == [tensor.name for tensor in op.inputs]
    assert set(parameters) >= {attribute.name for attribute in op.attributes}


@cases()
def test_function(op, case):
    before = {name: array.copy() for name, array in case.inputs.items()}
    assert_same(on_arrays(op, arrays(op, case), case.attrs), reference(op, case))
    assert_same(list(case.inputs.values()), list(before.values()))


@cases()
def test_reference_evaluator(op, case):
    evaluator = ReferenceEvaluator(model_of(op, case), new_ops=onnx_bev.reference.OPS)
    assert_same(evaluator.run(None, feeds(case)), reference(op, case))


@cases()
@pytest.mark.parametrize("form", ["dynamic", "constant integers", "all constant"])
def test_session(op, case, form):
    """The forms with constants have fixed shapes."""
    constants = {"constant integers": integer_inputs(case), "all constant": list(case.inputs)}.get(
        form, []
    )
    session = onnx_bev.InferenceSession(
        model_of(op, case, dynamic=form == "dynamic", constants=constants)
    )
    direct = on_arrays(op, arrays(op, case), case.attrs)
    for _ in range(2):  # the second run reuses buffers
        results = session.run(None, feeds(case, constants))
        assert_same(results, reference(op, case))
        assert [result.tobytes() for result in results] == [result.tobytes() for result in direct]


@cases()
def test_stock_onnx_infers_the_outputs(op, case):
    model = onnx.shape_inference.infer_shapes(model_of(op, case), check_type=True, strict_mode=True)
    onnx.checker.check_model(model, full_check=True)
    for output, result in zip(model.graph.output, reference(op, case), strict=True):
        tensor = output.type.tensor_type
        assert onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) == result.dtype
        fixed = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
        (spec,) = [spec for spec in op.outputs if spec.name == output.name]
        for axis, (dim, size) in enumerate(zip(fixed, result.shape, strict=True)):
            depends_on_data = spec.shape is not None and spec.shape[axis] in op.data_sizes
            assert dim == size or (dim is None and depends_on_data)


@cases(bad=True)
def test_bad_input_is_named_by_the_function_and_the_reference(op, case):
    for run in (lambda: on_arrays(op, arrays(op, case), case.attrs), lambda: reference(op, case)):
        with pytest.raises(onnx_bev.InputError, match=f"^{op.name}: .*{re.escape(case.error)}"):
            run()


@cases(bad=True)
def test_bad_constants_are_named_by_the_checker(op, case):
    with pytest.raises(onnx_bev.ModelError, match=f"node 'tested' .*{re.escape(case.error)}"):
        onnx_bev.check_model(model_of(op, case, constants=list(case.inputs)))


def test_lists_and_other_types_and_layouts_are_accepted():
    xyz = np.array([[0, 0, 0], [9, 9, 9], [0.1, 0, 0]], ">f8")
    xyz.flags.writeable = False
    idx = functional.stack_ball_query(
        xyz.T, [[0, 0, 0]], [3], np.uint8([1]), max_radius=1, sample_num=np.int64(3)
    )
    assert idx.tolist() == [[0, 2, 0]]
    assert functional.select_with_bytes_mask(np.ones((1, 2), "f2"), 5, [[0, 1]]).dtype == np.float16


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        ([2**32], "has 4294967296 at [0], which does not fit int32"),
        ([0.5], "is float64"),
        ([[0], []], "not an array"),
    ],
)
def test_indices_are_never_wrapped_or_rounded(ranks, message):
    with pytest.raises(onnx_bev.InputError, match=re.escape(message)):
        functional.bev_pool_v3(None, [[1.0]], None, None, ranks, b=1, d=1, h=1, w=1, c=1)


def test_mmcv_conventions_on_arrays():
    assert functional.furthest_point_sample(
        [[[0, 0, 0], [1, 0, 0], [5, 0, 0], [3, 0, 0]]], 3
    ).tolist() == [[0, 2, 3]]
    assert functional.grouping_operation([[1.0], [2.0]], [[1, 0]], [2], [1]).tolist() == [[[2, 1]]]
    assert functional.nms3d([[0, 0, 0, 1, 1, 1, 0]] * 2, [0, 1], 0.5).tolist() == [1]
    voxels, coors, counts = functional.voxelization(
        [[1.5, 0, 0]], [1, 1, 1], [0, 0, 0, 2, 2, 2], 2, 9
    )
    assert (voxels.shape, coors.tolist(), counts.tolist()) == ((1, 2, 3), [[0, 0, 1]], [1])


@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.function_name)
def test_each_operator_has_a_property_test_in_a_file_of_its_name(op):
    module = importlib.import_module(f"tests.ops.test_{op.function_name}")
    assert any(map(is_hypothesis_test, vars(module).values()))
