"""Behaviour of the libraries underneath that our workarounds rest on. If one fails, a workaround may go."""

import subprocess
import sys

import pytest

from tests.support import python

PRELUDE = """
import sys; sys.modules["torch"] = None
if sys.platform != "win32":
    import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import numpy as np, onnx, onnxruntime as ort
from onnxruntime_extensions import PyOp, get_library_path, onnx_op
x = np.ones(2, "f4")
def session(function, node="y = p.Op(x)", element="float", loads=1, **declared):
    onnx_op(op_type="p::Op", inputs=[PyOp.undefined], **declared)(function)
    options = ort.SessionOptions()
    for _ in range(loads):
        options.register_custom_ops_library(get_library_path())
    text = f'<ir_version: 10, opset_import: ["": 18, "p": 1]> g ({element}[N] x) => (float[M] y) {{ {node} }}'
    return ort.InferenceSession(onnx.parser.parse_model(text).SerializeToString(), options)
"""
ABORTS = {
    "an exception": "session(lambda x: 1 / 0).run(None, {'x': x})",
    "a feed of None": "session(lambda x: x).run(None, {'x': None})",
    "float16": "session(lambda x: x, element='float16').run(None, {'x': x.astype('f2')})",
    "an output bound with another shape": """
s = session(lambda x: x); b = s.io_binding(); b.bind_cpu_input("x", x)
b.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(np.ones(3, "f4"))); s.run_with_iobinding(b)""",
}
HOLDS = {
    "an array from tolist is copied as bytes": """
from onnx_bev._runtime.bridge import _Result
assert session(lambda x: _Result(x.view("i4"), x.shape)).run(None, {"x": x})[0].tolist() == [1, 1]""",
    "float attributes lose digits": """
s = session(lambda x, a: x * a, "y = p.Op <a = 0.12345678> (x)", attrs={"a": PyOp.dt_float})
assert s.run(None, {"x": x})[0][0] == np.float32(0.123457)""",
    "loading the library twice breaks the options": """
import pytest
with pytest.raises(Exception, match="Conflicting"):
    session(lambda x: x, loads=2)""",
    "a session's options are a copy, without the libraries": """
from onnx_bev._passes.resolving.unknown import NodeKind, knows
from onnx_bev._runtime.options import copy
options, kind = ort.SessionOptions(), NodeKind("ai.onnx.contrib", "NegPos", 1)
options.register_custom_ops_library(get_library_path())
options.add_session_config_entry("mine", "1")
assert copy(options).get_session_config_entry("mine") == "1"
assert knows(options, kind) and not knows(copy(options), kind)""",
    "the stock checker passes a misspelt operator": """
import onnx_bev
text = '<ir_version: 10, opset_import: ["onnx_bev": 99]> g (float[1] x) => (float[1] y) { y = onnx_bev.Gausian(x) }'
onnx.checker.check_model(onnx.parser.parse_model(text), full_check=True)""",
}


@pytest.mark.skipif(sys.platform == "win32", reason="reads a POSIX exit status")
@pytest.mark.parametrize("cause", ABORTS)
def test_a_bare_python_operator_aborts_on(cause):
    assert (
        subprocess.run(
            [sys.executable, "-c", PRELUDE + ABORTS[cause]], capture_output=True
        ).returncode
        == -6
    )


@pytest.mark.parametrize("fact", HOLDS)
def test_that(fact):
    assert python(f"{PRELUDE}{HOLDS[fact]}\nprint('holds')") == "holds\n"
