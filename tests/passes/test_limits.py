"""Small files and awkward inputs take little memory and work. Memory is measured in a child."""

import sys
import textwrap

import pytest

import onnx_bev
from tests.support import parse, python

POOL = 'onnx_bev.BEVPoolV3 <b = 1, d = 1, h = 2, w = 2, c = 8> ("", feat, "", "", ranks)'
PRELUDE = f"""
import re, resource, tempfile
resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
import numpy as np, onnx, onnx_bev, pytest
from tests.support import parse
POOL = {POOL!r}
def megabytes(key):
    return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def child(code):
    return python(PRELUDE + textwrap.dedent(code))


def test_checking_folds_and_reads_little():
    child('''
        doubling = " ".join(f"a{i + 1} = Concat <axis = 0> (a{i}, a{i})" for i in range(40))
        for body in (
            f"a0 = Identity(zero)  {doubling}  ranks = Identity(a30)",
            "ranks = Expand(zero, huge)",
            "many = Expand(huge, huge)  x = Reshape(feat, many)  ranks = Identity(zero)",
        ):
            onnx_bev.check_model(parse(f"""g (float[P, 8] feat) => (float[1, 1, 2, 2, 8] y)
                <int32[1] zero = {{0}}, int64[1] huge = {{2000000000}}> {{ {body}  y = {POOL} }}"""))

        with tempfile.TemporaryDirectory() as folder:
            with open(f"{folder}/w.bin", "wb") as file:
                file.truncate(2**30)
            for source in ("Gather(table, rows)", "Identity(table)"):
                model = parse(f"""g (int64[P] rows, int32[P] ranks) => (float[1, 1, 2, 2, 8] y)
                    {{ feat = {source}  y = {POOL} }}""")
                table = model.graph.initializer.add(name="table", data_type=1, dims=[2**25, 8])
                table.data_location = table.EXTERNAL
                table.external_data.add(key="location", value="w.bin")
                open(f"{folder}/m.onnx", "wb").write(model.SerializeToString())
                onnx_bev.check_model(f"{folder}/m.onnx")
        assert megabytes("VmHWM") < 700
    ''')


def test_a_chain_of_nodes_holds_a_few_outputs():
    child("""
        body = " ".join(f"a{i + 1} = onnx_bev.SelectWithBytesMask(a{i}, t, m)" for i in range(50))
        text = f"g (float[R, C] a0, float t, bool[R, C] m) => (float[R, C] a50) {{ {body} }}"
        session = onnx_bev.InferenceSession(parse(text))
        def after(*shape):
            session.run(None, {"a0": np.ones(shape, "f"), "t": np.ones((), "f"), "m": np.zeros(shape, bool)})
            return megabytes("VmRSS")
        before = after(1, 1)
        assert after(1024, 2048) - before < 100  # each output has 8
    """)


def test_an_error_does_not_allocate_a_large_output():
    child('''
        session = onnx_bev.InferenceSession(parse("""
            g (float[P, 8] feat, int32[P] r) => (float[1, 1, 16384, 16384, 8] y)
            { y = onnx_bev.BEVPoolV3 <b = 1, d = 1, h = 16384, w = 16384, c = 8> ("", feat, "", "", r) }"""))
        for rank, error in ((-1, onnx_bev.InputError), (0, MemoryError)):
            with pytest.raises(error):
                session.run(None, {"feat": np.ones((1, 8), "f"), "r": np.int32([rank])})
    ''')


def test_interrupted_runs_keep_no_inputs():
    child('''
        import gc, signal, onnxruntime
        onnxruntime.set_default_logger_severity(4)
        session = onnx_bev.InferenceSession(parse(f"""
            g (float[P, 8] feat, int32[P] ranks, int64 n) => (float total) <float zero = {{0}}> {{
                total = Loop(n, "", zero) <body = each (int64 i, bool go, float a) => (bool again, float b) {{
                    again = Identity(go)  y = {POOL}  b = ReduceSum <keepdims = 0> (y) }}> }}"""))
        feed = {"feat": np.ones((250_000, 8), "f"), "ranks": np.zeros(250_000, "i4")}  # 9 MB
        session.run(None, {**feed, "n": np.array(3)})
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        before = megabytes("VmRSS")
        for _ in range(40):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                session.run(None, {**feed, "n": np.array(2**62)})
        gc.collect()
        assert megabytes("VmRSS") - before < 100
    ''')


def test_the_demo_scales_only_the_rows_that_it_keeps():
    child("""
        from PIL import Image
        from onnx_bev._demo.scenes import network_images
        from onnx_bev.streets import Scene
        images = [Image.new("RGB", size, "white") for size in ((1, 3000), (3000, 1))]
        (thin, flat), _, tops = network_images(Scene(images, *[None] * 5), 256, 704)
        assert thin.size == flat.size == (704, 256) and tops == [704 * 3000 - 256, -255]
        assert np.asarray(thin).all() and np.asarray(flat)[:, 0, 0].nonzero()[0].tolist() == [255]
        assert megabytes("VmHWM") < 500
    """)


def test_functions_that_stand_for_too_many_nodes():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = [f"{header} F0 (x) => (y) {{ y = Neg(x) }}"] + [
        f"{header} F{i + 1} (x) => (y) {{ t = local.F{i}(x)  y = local.F{i}(t) }}"
        for i in range(40)
    ]
    model = parse(f"g (float[1] x) => (float[1] y) {{ y = local.F40(x) }} {' '.join(functions)}")
    with pytest.raises(onnx_bev.ModelError, match="expand to more than"):
        onnx_bev.check_model(model)
