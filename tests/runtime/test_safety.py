"""Nothing kills the process. Each test runs in a child, which must exit with status 0."""

import os
import shutil
import textwrap

import pytest

from tests.support import OPS, ROOT, python

PRELUDE = """
import gc, os, signal, sys, threading, time
os.environ.pop("ORT_DISABLE_TELEMETRY")  # importing onnx_bev must see to that
import onnx_bev
import numpy as np, onnx, onnxruntime, pytest
from tests.support import *
onnxruntime.set_default_logger_severity(4)
op, case = example("BEVPoolV3")
good, bad, expected = feeds(case), feeds(case.but("", ranks_bev=[0, 7, 0])), reference(op, case)
_, large = example("BEVPoolV3", 2)
large = large.but("", **{name: np.tile(large.inputs[name], 300) for name in integer_inputs(large)})
"""
posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")


def child(code, **kwargs):
    return python(PRELUDE + textwrap.dedent(code), **kwargs)


def test_every_bad_case_raises_and_leaves_the_session_usable():
    printed = child("""
        for op in OPS.values():
            for case in op.part("cases").CASES:
                if not case.error:
                    continue
                model = model_of(op, case)
                for value in model.graph.input:  # so that only the run can tell
                    value.type.tensor_type.ClearField("shape")
                for consumer in (False, True):
                    if consumer:
                        model.graph.node.append(onnx.helper.make_node("Size", [model.graph.output[-1].name], ["n"]))
                        model.graph.output[-1].name = "n"
                    try:
                        session = onnx_bev.InferenceSession(model)
                    except onnx_bev.ModelError as error:
                        is_bad_attribute = "attribute" in str(error) and case.error in str(error)
                        assert "2^31" in str(error) or is_bad_attribute
                        continue
                    for _ in range(2):
                        with pytest.raises(onnx_bev.InputError) as raised:
                            session.run(None, feeds(case))
                        assert "node 'tested'" in str(raised.value) and case.error in str(raised.value)
                    print(op.name)
    """)
    assert set(printed.split()) == set(OPS)


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
def test_each_of_eight_threads_gets_its_own_error(mode):
    child(f"""
        from concurrent.futures import ThreadPoolExecutor
        mine = options(2)
        mine.execution_mode = onnxruntime.ExecutionMode.{mode}
        session = onnx_bev.InferenceSession(model_of(op, case), mine)
        def work(number):
            for _ in range(150):
                with pytest.raises(onnx_bev.InputError, match=rf"'ranks_bev' has {{number + 10}} at"):
                    session.run(None, feeds(case.but("", ranks_bev=[0, number + 10, 0])))
                result = session.run(None, {{**good, "depth": good["depth"] * number}})[0]
                assert (result == expected[0] * number).all()
        list(ThreadPoolExecutor(8).map(work, range(8)))
    """)


def test_errors_through_every_way_to_run_and_from_subgraphs():
    child('''
        import queue
        session = onnx_bev.InferenceSession(model_of(op, case))
        values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in bad.items()}
        with pytest.raises(onnx_bev.InputError, match="has 7"):
            session.run_with_ort_values(None, values)
        binding = session.io_binding()
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output("out", onnxruntime.OrtValue.ortvalue_from_numpy(expected[0].copy()))
        with pytest.raises(onnx_bev.InputError, match="has 7"):
            session.run_with_iobinding(binding)
        answers = queue.SimpleQueue()
        session.run_async(None, bad, lambda *answer: (answers.put(answer), 1 / 0), None)
        assert "InputError: node 'tested'" in answers.get(timeout=60)[2]
        assert_same(session.run(None, good), expected)

        looped = onnx_bev.InferenceSession(parse("""g (float[1, 1] x, int64 n) => (float[?, 1, 1, 1, 3, 1] y) {
            y = Loop(n, "") <body = each (int64 i, bool go) => (bool again, float[1, 1, 1, 3, 1] out) {
                again = Identity(go)  axis = Constant <value_ints = [0]> ()  wide = Unsqueeze(i, axis)
                ranks = Cast <to = 6> (wide)
                [inner] out = onnx_bev.BEVPoolV3 <b = 1, d = 1, h = 1, w = 3, c = 1> ("", x, "", "", ranks) }> }"""))
        with pytest.raises(onnx_bev.InputError, match="node 'inner'.* has 3 at"):
            looped.run(None, {"x": np.ones((1, 1), "f4"), "n": np.array(5)})
        assert looped.run(None, {"x": np.ones((1, 1), "f4"), "n": np.array(3)})[0].sum() == 3
    ''')


def test_consumers_wait_for_the_guard_after_optimisation():
    child('''
        for consumer in ("Reshape(out, shape)", "Squeeze(out)", "Transpose(out)", "Add(out, out)"):
            model = parse(f"""g (float[1, 2] x, int32[1] r) => (y) <int64[1] shape = {{6}}> {{
                out = onnx_bev.BEVPoolV3 <b = 1, d = 1, h = 1, w = 3, c = 2> ("", x, "", "", r)
                z = {consumer}  y = Relu(z) }}""")
            with pytest.raises(onnx_bev.InputError, match="has 3 at"):
                onnx_bev.InferenceSession(model).run(None, {"x": np.ones((1, 2), "f4"), "r": np.array([3], "i4")})
    ''')


def test_outputs_allocated_with_the_wrong_shape():
    child('''
        op, case = example("StackBallQuery")
        for dynamic in (False, True):
            session = onnx_bev.InferenceSession(model_of(op, case, dynamic=dynamic))
            for shape in ((9, 3), (9,), ()):
                binding = session.io_binding()
                for name, array in case.inputs.items():
                    binding.bind_cpu_input(name, array)
                binding.bind_ortvalue_output("idx", onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, "i4")))
                with pytest.raises(RuntimeError):
                    session.run_with_iobinding(binding)
        # A file whose declared shapes are wrong, though it cannot be shown beforehand.
        lying = parse("""g (float[?, 2] x, float s, bool[?, 2] m) => (float[1, 2] y) <float[1, 2] t>
            { t = Neg(x)  y = onnx_bev.SelectWithBytesMask(t, s, m) }""")
        feed = {"x": np.ones((5, 2), "f4"), "s": np.ones((), "f4"), "m": np.ones((5, 2), bool)}
        with pytest.raises(onnx_bev.InputError, match="but the model declares"):
            onnx_bev.InferenceSession(lying).run(None, feed)
    ''')


def test_float16_that_inference_cannot_see():
    child('''
        model = parse("""g (float16[1, 1] x, bool[1, 1] m) => (y)
            { t = com.microsoft.Inverse(x)  y = onnx_bev.SelectWithBytesMask(t, t, m) }""", domains=["com.microsoft"])
        feed = {"x": np.full((1, 1), 2, "f2"), "m": np.ones((1, 1), bool)}
        assert_same(onnx_bev.InferenceSession(model).run(None, feed), [np.full((1, 1), 0.5, "f2")])
    ''')


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGALRM"])
@pytest.mark.slow
def test_signals_at_any_moment(name):
    child(f"""
        signal.signal(signal.{name}, signal.default_int_handler)
        sessions = [(onnx_bev.InferenceSession(model_of(op, c)), feeds(c)) for c in (case, large)]
        for session, feed in sessions:
            session.run(None, feed)
        for number in range(200):
            session, feed = sessions[number % 8 == 0]
            timer = threading.Timer(0.001 + number * 2e-5, os.kill, [os.getpid(), signal.{name}])
            try:
                timer.start()
                while True:
                    session.run(None, feed)
            except KeyboardInterrupt:
                timer.join()
            assert signal.getsignal(signal.{name}) is signal.default_int_handler
        assert_same(sessions[0][0].run(None, good), expected)
    """)


@posix
def test_ctrl_c_ends_an_endless_loop():
    child("""
        from tests.runtime.test_session import NESTED
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        feed = {"x": np.zeros((2, 2), "f4"), "steps": np.array(2**60), "flag": np.array(True)}
        parallel = options(2)
        parallel.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
        for mine, run_options in ((None, None), (parallel, None), (None, onnxruntime.RunOptions())):
            session = onnx_bev.InferenceSession(parse(NESTED), mine)
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                session.run(None, feed, run_options)
    """)


@posix
def test_a_handler_in_c_survives_a_run():
    child("""
        import faulthandler, tempfile
        signal.signal(signal.SIGUSR1, lambda *_: None)
        with tempfile.TemporaryFile() as log:
            faulthandler.register(signal.SIGUSR1, log, chain=True)
            onnx_bev.InferenceSession(model_of(op, case)).run(None, good)
            signal.raise_signal(signal.SIGUSR1)
            assert os.fstat(log.fileno()).st_size
    """)


def test_an_input_without_a_value():
    child("""
        session = onnx_bev.InferenceSession(model_of(op, case))
        with pytest.raises(onnx_bev.InputError, match="'feat' is missing"):
            session.run(None, {**good, "feat": None})
        binding = session.io_binding()
        for name, array in good.items():
            binding.bind_cpu_input(name, array)
        binding.clear_binding_inputs()
        binding.bind_output("out")
        with pytest.raises(onnx_bev.InputError, match="'depth' is missing"):
            session.run_with_iobinding(binding)
    """)


@posix
@pytest.mark.slow
def test_fork_while_another_thread_runs():
    child("""
        session = onnx_bev.InferenceSession(model_of(op, large), options(2))
        busy = onnx_bev.InferenceSession(model_of(op, large), options(2))
        wanted = session.run(None, feeds(large))
        def spin():
            while True:
                busy.run(None, feeds(large))
        threading.Thread(target=spin, daemon=True).start()
        for _ in range(3):
            if (pid := os.fork()) == 0:
                signal.alarm(60)
                assert_same(session.run(None, feeds(large)), wanted)
                assert_same(onnx_bev.InferenceSession(model_of(op, case)).run(None, good), expected)
                del session
                sys.exit(0)  # through the destructors and exit handlers
            assert os.waitpid(pid, 0)[1] == 0
    """)


def test_exit_with_runs_in_flight_and_in_exit_handlers():
    printed = child("""
        import atexit
        @atexit.register
        def too_late():
            with pytest.raises(onnx_bev.Error, match="shut down"):
                session.run(None, feeds(large))
            print("refused")
        session = onnx_bev.InferenceSession(model_of(op, large))
        session.run(None, feeds(large))
        atexit.register(lambda: print("ran", len(session.run(None, feeds(large)))))
        def spin():
            while True:
                session.run(None, feeds(large))
        for _ in range(4):
            threading.Thread(target=spin, daemon=True).start()
        session.run_async(None, feeds(large), lambda *answer: print("called"), None)
    """)
    assert printed.split() == ["called", "ran", "1", "refused"]


@pytest.mark.slow
def test_memory_stays_flat():
    child("""
        import psutil
        from onnx_bev._runtime import bridge
        def growth(step, count):
            sizes = []
            for _ in range(2):
                for _ in range(count):
                    step()
                gc.collect()
                sizes.append(psutil.Process().memory_info().rss)
            return (sizes[1] - sizes[0]) / 2**20
        session = onnx_bev.InferenceSession(model_of(op, case))
        def run():
            session.run(None, good)
            with pytest.raises(onnx_bev.InputError):
                session.run(None, bad)
        assert growth(run, 5000) < 2
        ranks = integer_inputs(large)
        model = model_of(op, large, constants=ranks)  # 3 MB a session, were they kept
        assert growth(lambda: onnx_bev.InferenceSession(model, options(1)).run(None, feeds(large, ranks)), 50) < 30
        assert len(bridge._targets) == 1
    """)


def test_beside_the_users_own_use_of_the_extensions():
    child("""
        from onnxruntime_extensions import get_library_path, onnx_op
        early = options(1)
        early.register_custom_ops_library(get_library_path())
        session = onnx_bev.InferenceSession(model_of(op, case), early)
        reused, with_provider = options(1), options(1)
        with_provider.add_provider_for_devices(onnxruntime.get_ep_devices()[:1], {})
        for mine in (reused, with_provider):
            onnx_bev.InferenceSession(model_of(op, case), mine)
        onnx_op(op_type="Thrice")(lambda x: 3 * x)
        onnx_op(op_type="local::Twice")(lambda x: 2 * x)
        with pytest.raises(onnx_bev.Error, match="make new ones"):
            onnx_bev.InferenceSession(model_of(op, case), with_provider)
        model = model_of(op, case)
        model.graph.node.append(onnx.helper.make_node("Twice", ["out"], ["y"], domain="local"))
        model.graph.output[0].name = "y"
        model.opset_import.append(onnx.helper.make_opsetid("local", 1))
        late = options(1)
        late.register_custom_ops_library(get_library_path())
        for mine in (late, None, options(1), reused):
            assert_same(onnx_bev.InferenceSession(model, mine).run(None, good), [2 * expected[0]])
        assert_same(session.run(None, good), expected)
    """)


@posix
def test_an_install_with_nowhere_to_cache(tmp_path):
    """Files in the place of the cache folders stop even root from writing."""
    shutil.copytree(
        ROOT / "onnx_bev", tmp_path / "onnx_bev", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in [*(tmp_path / "onnx_bev").rglob("__init__.py")]:
        package.with_name("__pycache__").touch()
    env = {**os.environ, "XDG_CACHE_HOME": os.devnull, "HOME": os.devnull, "NUMBA_CACHE_DIR": ""}
    code = "import onnx_bev; print(onnx_bev.__file__, onnx_bev.functional.select_with_bytes_mask([[1]], 2, [[1]]))"
    assert python(code, cwd=tmp_path, env=env).split() == [
        str(tmp_path / "onnx_bev/__init__.py"),
        "[[2.]]",
    ]


@posix
@pytest.mark.slow
def test_a_full_disk_or_a_damaged_cache_costs_one_recompile(tmp_path):
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    code = """
        import onnx_bev, resource, sys
        from onnx_bev._ops.bev_pool_v3.scatter import _scatter
        if sys.argv[1:]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        onnx_bev.functional.bev_pool_v3(None, [[1.0] * 8], None, None, [0], b=1, d=1, h=1, w=1, c=8)
        print(len(_scatter(8).stats.cache_hits))
    """
    assert [python(code, "full", env=env), python(code, env=env)] == ["0\n", "0\n"]
    for file in tmp_path.rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:40])
    assert [python(code, env=env), python(code, env=env)] == ["0\n", "1\n"]
