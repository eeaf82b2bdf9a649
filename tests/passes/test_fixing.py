import onnx
import pytest

import onnx_bev
from tests.passes.foreign.test_pooling import INTERVALS, foreign, seven
from tests.support import assert_same, stock

INPUTS = seven(*INTERVALS["padded intervals"])
CALIBRATION = {name: INPUTS[name].astype("i8") for name in list(INPUTS)[2:]}
FEED = {name: INPUTS[name] for name in ("depth", "feat")}
MODEL = foreign("mmdeploy", "bev_pool_v2", INPUTS, {"out_height": 2, "out_width": 3})


@pytest.mark.parametrize(
    "first", [lambda model: model, onnx_bev.convert], ids=["theirs", "converted"]
)
def test_the_interval_arithmetic_goes(first):
    model = first(MODEL)
    before = model.SerializeToString()
    fixed = onnx_bev.convert(onnx_bev.fix_inputs(model, CALIBRATION))
    assert model.SerializeToString() == before
    onnx.checker.check_model(fixed, full_check=True)
    assert [value.name for value in fixed.graph.input] == list(FEED)
    assert {node.op_type for node in fixed.graph.node} <= {"Constant", "BEVPoolV3", "Reshape"}
    expected = onnx_bev.InferenceSession(MODEL).run(None, INPUTS)
    for session in (onnx_bev.InferenceSession(fixed), stock(onnx_bev.lower(fixed))):
        assert_same(session.run(None, FEED), expected)


def test_a_bad_interval_is_named_when_the_model_is_checked():
    values = {**CALIBRATION, "lengths": [2, 99, 0, 0, 0]}
    for model in (MODEL, onnx_bev.convert(MODEL)):
        with pytest.raises(onnx_bev.ModelError, match=r"interval 1\b.* leaves the"):
            onnx_bev.check_model(onnx_bev.fix_inputs(model, values))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"start": [0]}, "did you mean 'starts'"),
        ({"starts": [0]}, r"has shape \[1\], expected \[5\]"),
        ({"starts": [0.5] * 5}, "is float64, expected int32"),
        ({"starts": [2**32] * 5}, "does not fit int32"),
    ],
)
def test_refused(values, message):
    with pytest.raises(onnx_bev.InputError, match=message):
        onnx_bev.fix_inputs(MODEL, values)
