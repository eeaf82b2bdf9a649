"""What the tests share: models from cases, comparisons, and child processes."""

import functools
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import onnx_bev
from onnx_bev._opdef.call import call
from onnx_bev._opdef.inference import TensorType, infer
from onnx_bev._ops.registry import OPERATORS, operators

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
OPS = operators()
_TIMEOUT = 300
NO_USAGE_REPORTS = 'import sys; sys.modules["openvino_telemetry"] = None'
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="../shared, with third-party data, is absent"
)


def cases(*, bad=False):
    """Parametrise a test over (op, case)."""
    pairs = [
        (op, case) for op in OPERATORS for case in op.part("cases").CASES if bool(case.error) == bad
    ]
    return pytest.mark.parametrize(
        ("op", "case"), pairs, ids=[f"{op.function_name}-{case.name}" for op, case in pairs]
    )


def example(name, index=0):
    return OPS[name], OPS[name].part("cases").CASES[index]


def arrays(op, case):
    return [case.inputs.get(tensor.name) for tensor in op.inputs]


def reference(op, case):
    """The outputs that exist, by the reference."""
    return [out for out in call(op, arrays(op, case), case.attrs, None, op.name) if out is not None]


def inferred(op, case):
    types = {name: TensorType(array.dtype.name, array.shape) for name, array in case.inputs.items()}
    return infer(op, case.attrs, types)


def value_info(name, array, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def make_model(nodes, inputs, outputs, initializers=(), opset=18, functions=(), domains=(), ours=1):
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    opsets = [helper.make_opsetid(onnx_bev.DOMAIN, ours)]
    opsets += [helper.make_opsetid(domain, 1) for domain in domains]
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", opset), *opsets],
        ir_version=10,
        functions=functions,
    )


def model_of(op, case, *, dynamic=False, constants=(), opset=18):
    """A model of one node, named "tested". Its outputs have no declared type or shape."""
    produced = inferred(op, case).sizes.outputs
    outputs = [tensor.name if tensor.name in produced else "" for tensor in op.outputs]
    inputs = [tensor.name if tensor.name in case.inputs else "" for tensor in op.inputs]
    return make_model(
        [
            helper.make_node(
                op.name, inputs, outputs, "tested", domain=onnx_bev.DOMAIN, **case.attrs
            )
        ],
        [
            value_info(
                name,
                array,
                [f"{name}{axis}" for axis in range(array.ndim)] if dynamic else array.shape,
            )
            for name, array in case.inputs.items()
            if name not in constants
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [numpy_helper.from_array(case.inputs[name], name) for name in constants],
        opset,
        ours=op.since,
    )


def feeds(case, constants=()):
    return {name: array for name, array in case.inputs.items() if name not in constants}


def integer_inputs(case):
    return [name for name, array in case.inputs.items() if array.dtype.kind != "f"]


def options(threads):
    result = onnxruntime.SessionOptions()
    result.intra_op_num_threads = threads
    return result


def stock(model, threads=8):
    chosen = options(threads)
    if threads > 1:  # there may be more threads than cores, so an idle one must not spin
        chosen.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), chosen)


def run_in_openvino(model, feed):
    """`feed` is in the order of the model's inputs."""
    core = pytest.importorskip("openvino").Core()
    read = core.read_model(model.SerializeToString())
    compiled = core.compile_model(read, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return compiled(list(feed.values())).to_tuple()


def around_edges(least, size, cells):
    """The float32 on each edge of a grid's axis, with the two next to it on either side."""
    edges = np.float32(least + size * np.arange(cells))
    return np.float32(edges[:, None] + np.spacing(edges)[:, None] * np.arange(-2, 3)).ravel()


def assert_same(actual, expected):
    """Integers exactly; floats to the domain's tolerance."""
    assert len(actual) == len(expected)
    for got, wanted in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            scale = max(1.0, float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)))
            rtol, share = (2e-3, 2e-3) if wanted.dtype == np.float16 else (1e-4, 2e-5)
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=share * scale)
        else:
            np.testing.assert_array_equal(got, wanted)


@functools.cache
def _fork_server(with_torch):
    modules = ["onnx", "onnx_ir", "pytest", *["torch", "torch._dynamo"] * with_torch]
    command = [sys.executable, "-X", "faulthandler", ROOT / "tests/forking.py", *modules]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    )


def _forked(code, args, cwd, with_torch):
    server = _fork_server(with_torch)
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        job = {"code": code, "args": args, "cwd": str(cwd), "streams": [out.name, err.name]}
        print(json.dumps(job), file=server.stdin)
        timer = threading.Timer(_TIMEOUT, os.kill, [int(server.stdout.readline()), signal.SIGKILL])
        timer.start()
        status = int(server.stdout.readline())
        timer.cancel()
        return subprocess.CompletedProcess(code, status, out.read(), err.read())


def python(code, *args, env=None, cwd=ROOT, with_torch=False):
    """Run code in a child, which must exit cleanly; return what it printed.

    With `env` the child is a new Python. Otherwise it is forked, with onnx already imported.
    """
    code, args = f"{NO_USAGE_REPORTS}\n{textwrap.dedent(code)}", list(map(str, args))
    if not with_torch:  # which shows that the code needs none
        code = f'import sys; sys.modules["torch"] = None\n{code}'
    if env is None and sys.platform == "linux":
        child = _forked(code, args, cwd, with_torch and bool(importlib.util.find_spec("torch")))
    else:
        command = [sys.executable, "-X", "faulthandler", "-c", code, *args]
        child = subprocess.run(
            command, capture_output=True, text=True, timeout=_TIMEOUT, cwd=cwd, env=env
        )
    assert child.returncode == 0, f"exit {child.returncode}\n{child.stdout}\n{child.stderr[-4000:]}"
    return child.stdout


def parse(text, opset=18, domains=("local",)):
    imports = "".join(f', "{domain}": 1' for domain in (onnx_bev.DOMAIN, *domains))
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{imports}]> {text}')
