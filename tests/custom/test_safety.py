"""What could end the process, each in a child."""

import textwrap

from tests.support import python

_START = """
import sys, numpy as np, onnx, onnx_bev, pytest
from tests.custom.support import model_of, output_shapes
X = np.float32([[1, 5, 0], [4, 2, 3]])
def define(body, text="float32[N, C]", name="acme::Op"):
    return onnx_bev.operator(name, inputs={"x": text}, outputs={"y": text})(body)
"""


def child(code):
    return python(_START + textwrap.dedent(code))


def test_a_function_that_goes_wrong_is_an_error_that_names_the_node():
    child(r"""
        class Unprintable(Exception):
            def __str__(self):
                raise RuntimeError
        def throw(error):
            raise error
        def forever(x):
            return forever(x)
        ways = {
            r"raised ZeroDivisionError.*line \d": lambda x: 1 / 0,
            "raised SystemExit": lambda x: sys.exit(3),
            "raised RecursionError": forever,
            "raised Unprintable": lambda x: throw(Unprintable()),
            "read-only": lambda x: x.fill(0),
            "too far": lambda x: throw(onnx_bev.InputError("too far")),
            "a NoneType for output 'y'": lambda x: None,
            "a tuple for output 'y'": lambda x: (x, x),
            "float64 for output 'y', expected float32": lambda x: x.astype("f8"),
            "int32 for output 'y'": lambda x: x.astype("i4"),
            "float16 for output 'y'": lambda x: x.astype("f2"),
            r"shape \[3, 2\] for output 'y', expected \[2, 3\]": lambda x: x.T,
            r"shape \[\] for": lambda x: x.sum(),
        }
        now = [None]
        op = define(lambda x: now[0](x))
        for dynamic in (False, True):
            session = onnx_bev.InferenceSession(model_of("acme::Op", {"x": X}, dynamic=dynamic))
            for message, now[0] in ways.items():
                with pytest.raises(onnx_bev.Error, match=rf"^node 'tested' \(Op\): .*{message}") as raised:
                    session.run(None, {"x": X})
                assert isinstance(raised.value, onnx_bev.InputError) == (message == "too far")
                assert "raised" not in message or raised.value.__cause__ is not None
            now[0] = lambda x: x[::-1, ::-1]
            assert (session.run(None, {"x": X})[0] == X[::-1, ::-1]).all()

        @onnx_bev.operator("acme::Two", inputs={"x": "float32"}, outputs={"a": "float32[V]", "b": "float32[V]"})
        def two(x):
            return now[0](x)
        session = onnx_bev.InferenceSession(model_of("acme::Two", {"x": X}, ["a", "b"]))
        for message, now[0] in {
            "a tuple of 2 arrays": lambda x: x,
            "expected V = 3": lambda x: (x[0], x[:, 0]),
            r"at most 2\^31": lambda x: [np.broadcast_to(x[0, 0], 2**40)] * 2,
        }.items():
            with pytest.raises(onnx_bev.Error, match=message):
                session.run(None, {"x": X})
    """)


def test_every_type_passes_through_a_session():
    child("""
        types = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64".split()
        for allowed in [*([name] for name in types), types, ["uint8", "int8"], ["float16", "int32"]]:
            op = define(lambda x: x, "|".join(allowed) + "[...]")
            for dtype in allowed:
                for x in (np.array([[-1, 0, 100]]).astype(dtype), np.ones((), dtype), np.ones((0, 2), dtype)):
                    if dtype == "uint64" and len(allowed) > 1:
                        x = np.asarray(x % 2**53)
                    (y,) = onnx_bev.InferenceSession(model_of("acme::Op", {"x": x})).run(None, {"x": x})
                    np.testing.assert_array_equal(y, x, strict=True)
                    assert not np.shares_memory(op(x), x)
        with pytest.raises(onnx_bev.Error, match=r"2\\^53"):
            define(lambda x: x, "int64|float32[N]")(np.array([2**53 + 1]))
    """)


def test_defining_again_while_sessions_open_and_run():
    child("""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-4)
        model, done = model_of("acme::Op", {"x": X}), threading.Event()
        define(lambda x: x * 0)
        first = onnx_bev.InferenceSession(model)
        def run():
            while not done.is_set():
                assert not first.run(None, {"x": X})[0].any()
        def open_and_check():
            while not done.is_set():
                onnx_bev.check_model(model)
                assert onnx_bev.InferenceSession(model).run(None, {"x": X})[0].shape == X.shape
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(run), pool.submit(open_and_check)]
            try:
                for number in range(30):
                    text = ["float32[N, C]", "float32|float64[...]"][number % 2]
                    define(lambda x, *, by=float(number): x * by, text)
                    assert (onnx_bev.InferenceSession(model).run(None, {"x": X})[0] == X * number).all()
            finally:
                done.set()
        for job in jobs:
            job.result()
    """)


def test_defining_again_while_onnx_is_inside_the_schema():
    child("""
        def define_with(shapes):
            texts = {"inputs": {"x": "float32"}, "outputs": {"y": "float32"}}
            onnx_bev.operator("acme::Op", **texts, shapes=shapes)(lambda x: x)
        def redefining(x):
            define_with(lambda x: x[::-1])
            return x
        define_with(redefining)
        model = model_of("acme::Op", {"x": X}, dynamic=False)
        for expected in ([2, 3], [3, 2]):
            inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            assert output_shapes(inferred) == [expected]
    """)


def test_a_function_can_run_a_session_and_define_an_operator():
    child("""
        def outer(x):
            define(lambda x: 1 / 0, name="acme::Inner")
            with pytest.raises(onnx_bev.Error, match="ZeroDivisionError"):
                onnx_bev.InferenceSession(model_of("acme::Inner", {"x": x})).run(None, {"x": x})
            return -x
        define(outer)
        assert (onnx_bev.InferenceSession(model_of("acme::Op", {"x": X})).run(None, {"x": X})[0] == -X).all()
    """)


def test_a_namesake_leaves_onnxs_evaluator_usable():
    child("""
        assert "onnx.reference" not in sys.modules
        define(lambda x: -x, name="acme::Cast")
        from onnx.reference import ReferenceEvaluator
        evaluator = ReferenceEvaluator(model_of("acme::Cast", {"x": X}), new_ops=onnx_bev.reference.OPS)
        assert (evaluator.run(None, {"x": X})[0] == -X).all()
    """)
