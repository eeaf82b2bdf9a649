"""Our nodes beside another provider. `.ci/versions PYTHON openvino` installs one."""

import numpy as np
import onnxruntime
import pytest

import onnx_bev
from tests.support import parse

PROVIDERS = {
    "CPUExecutionProvider": {},
    "OpenVINOExecutionProvider": {"device_type": "CPU"},
}
POOL = 'onnx_bev.BEVPoolV3 <b = 1, d = 1, h = 1, w = 2, c = 1> ("", feat, "", "", ranks)'
BODIES = {
    "alone": f"feat = Identity(x)  y = {POOL}",
    "between others": f"feat = Abs(x)  grid = {POOL}  y = Relu(grid)",
}


@pytest.mark.parametrize("own_run_options", [False, True])
@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("provider", PROVIDERS)
def test_results_and_errors_reach_the_caller(provider, body, own_run_options, capfd):
    if provider not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-openvino")
    model = parse(
        f"g (float[3, 1] x, int32[3] ranks) => (float[1, 1, 1, 2, 1] y) {{ {BODIES[body]} }}", 17
    )
    session = onnx_bev.InferenceSession(model, providers=[(provider, PROVIDERS[provider])])
    run_options = onnxruntime.RunOptions() if own_run_options else None
    feed = {"x": np.ones((3, 1), "f4"), "ranks": np.int32([0, 1, 1])}
    for _ in range(2):
        capfd.readouterr()
        with pytest.raises(onnx_bev.InputError, match="has 9 at"):
            session.run(None, feed | {"ranks": np.int32([0, 1, 9])}, run_options)
        assert own_run_options or capfd.readouterr().err == ""
        assert session.run(None, feed, run_options)[0].ravel().tolist() == [1, 2]
    assert session.get_providers()[0] == provider
