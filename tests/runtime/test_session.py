"""The session as a stand-in for onnxruntime's. Whatever could kill the process is in test_safety.py."""

import copy
import pickle
import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import onnx_bev
from onnx_bev._compute import threads
from onnx_bev._runtime import lifecycle
from tests.support import (
    assert_same,
    example,
    feeds,
    integer_inputs,
    model_of,
    options,
    parse,
    python,
    reference,
)

OP, CASE = example("BEVPoolV3", 2)
FEED, EXPECTED = feeds(CASE), reference(OP, CASE)


def test_interface_shows_nothing_private():
    session = onnx_bev.InferenceSession(
        model_of(*example("Gaussian"), dynamic=True).SerializeToString()
    )
    assert isinstance(session, onnxruntime.InferenceSession)
    assert [(meta.name, meta.shape) for meta in session.get_inputs()] == [
        ("gt_boxes", ["gt_boxes0", "gt_boxes1"])
    ]
    assert [(meta.name, meta.type, meta.shape) for meta in session.get_outputs()] == [
        ("center_int", "tensor(int32)", [2, None]),
        ("radius", "tensor(int32)", [None]),
        ("mask", "tensor(uint8)", [3]),
        ("ind", "tensor(int32)", [3]),
        ("ret_boxes", "tensor(float)", [None, 3]),
    ]
    assert session.get_overridable_initializers() == []


def test_every_way_to_run():
    session = onnx_bev.InferenceSession(
        model_of(OP, CASE), options(1), providers=["CPUExecutionProvider"]
    )
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
    assert_same([value.numpy() for value in session.run_with_ort_values(None, values)], EXPECTED)

    binding, out = session.io_binding(), np.empty_like(EXPECTED[0])
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output("out", onnxruntime.OrtValue.ortvalue_from_numpy(out))
    session.run_with_iobinding(binding)
    assert_same([out], EXPECTED)

    answers = queue.SimpleQueue()
    session.run_async(["out"], FEED, lambda *answer: answers.put(answer), "mine")
    results, *rest = answers.get(timeout=60)
    assert rest == ["mine", ""]
    assert_same(results, EXPECTED)

    session.set_providers(["CPUExecutionProvider"])
    assert_same(session.run(["out"], FEED, onnxruntime.RunOptions()), EXPECTED)


def test_results_are_not_overwritten_by_the_next_run():
    session = onnx_bev.InferenceSession(model_of(OP, CASE))
    first = session.run(None, FEED)
    session.run(None, {**FEED, "depth": FEED["depth"] * 0})
    assert_same(first, EXPECTED)


def test_options_are_honoured_and_reusable(monkeypatch):
    used = []
    monkeypatch.setattr(
        threads,
        "run",
        lambda task, parts, count, run=threads.run: (used.append(count), run(task, parts, count)),
    )
    large = CASE.but("", **{name: np.tile(CASE.inputs[name], 500) for name in integer_inputs(CASE)})
    mine = options(3)
    mine.add_session_config_entry("session.intra_op.allow_spinning", "1")
    mine.add_free_dimension_override_by_name("depth0", 2)
    for _ in range(3):
        session = onnx_bev.InferenceSession(model_of(OP, large, dynamic=True), mine)
        session.run(None, feeds(large))
    assert (used, session.get_inputs()[0].shape[0]) == ([3, 3, 3], 2)
    assert (
        session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning")
        == "1"
    )
    onnx_bev.InferenceSession(model_of(OP, large), options(1)).run(None, feeds(large))
    assert len(used) == 3


def test_an_overridable_initializer_is_no_constant():
    model = model_of(OP, CASE, constants=integer_inputs(CASE))
    model.graph.input.extend(model_of(OP, CASE).graph.input[2:])
    other = CASE.but("", ranks_bev=CASE.inputs["ranks_bev"] // 2)
    session = onnx_bev.InferenceSession(model)
    assert_same(session.run(None, feeds(CASE, integer_inputs(CASE))), EXPECTED)
    assert_same(session.run(None, feeds(other)), reference(OP, other))


def test_external_data(tmp_path):
    mine = options(1)
    for number in (1, 2):
        case = CASE.but("", feat=CASE.inputs["feat"] * number)
        model = model_of(OP, case, constants=["ranks_bev"])
        model.graph.initializer.append(onnx.numpy_helper.from_array(case.inputs["feat"], "weight"))
        model.graph.node.insert(0, helper.make_node("Abs", ["weight"], ["feat"]))
        del model.graph.input[1]
        path = tmp_path / f"földer {number}" / "m.onnx"
        path.parent.mkdir()
        onnx.save(model, path, save_as_external_data=True, location="m.data", size_threshold=0)
        onnx_bev.check_model(path)
        for session_options in (None, mine):
            results = onnx_bev.InferenceSession(path, session_options).run(
                None, feeds(case, ["feat", "ranks_bev"])
            )
            assert_same(results, reference(OP, case.but("", feat=abs(case.inputs["feat"]))))
    path.with_name("m.data").write_bytes(b"cut short")
    with pytest.raises(onnx_bev.ModelError, match=r"m\.data, which is missing or too short"):
        onnx_bev.InferenceSession(path)


NESTED = """
    g (float[2, 2] x, int64 steps, bool flag) => (float[2, 2] y) <uint8[2, 2] mask = {0, 1, 0, 0}, bool always = {1}> {
        y = Loop(steps, always, x) <body = each (int64 i, bool go, float[2, 2] before) => (bool again, after) {
            again = Identity(go)
            doubled = Add(before, before)
            after = If(flag) <
                then_branch = yes () => (float[2, 2] a) { a = local.Outer(doubled, mask) },
                else_branch = no () => (float[2, 2] b) {
                    nine = Constant <value = float {9}> ()
                    b = onnx_bev.SelectWithBytesMask(nine, doubled, mask)
                }>
        }>
    }
    <domain: "local", opset_import: ["local": 1]> Outer (v, m) => (out) { out = local.Inner(v, m) }
    <domain: "local", opset_import: ["": 18, "onnx_bev": 1]>
    Inner (v, m) => (out) { zero = Constant <value = float {0}> ()  out = onnx_bev.SelectWithBytesMask(v, zero, m) }"""


@pytest.mark.parametrize("route", ["session", "lowered", "kept nodes"])
def test_nodes_in_loops_branches_and_functions(route):
    model = parse(NESTED)
    if route == "session":
        session = onnx_bev.InferenceSession(model)
    else:
        session = onnxruntime.InferenceSession(
            onnx_bev.lower(model, keep_nodes=route == "kept nodes").SerializeToString()
        )
    for flag, expected in ((True, [[8, 0], [8, 8]]), (False, [[9, 8], [9, 9]])):
        feed = {"x": np.ones((2, 2), "f4"), "steps": np.array(3), "flag": np.array(flag)}
        assert session.run(None, feed)[0].tolist() == expected


def test_an_optimised_copy_is_refused(tmp_path):
    mine = options(1)
    mine.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    with pytest.warns(UserWarning, match="private nodes"):
        onnx_bev.InferenceSession(model_of(OP, CASE), mine)
    with pytest.raises(onnx_bev.ModelError, match="use the original model"):
        onnx_bev.InferenceSession(tmp_path / "optimised.onnx")


def test_a_model_without_our_nodes_reaches_onnxruntime_as_it_is(tmp_path, monkeypatch):
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    helper.set_model_props(model, {"licence": "mine"})
    onnx.save(model, tmp_path / "m.onnx")
    mine = options(1)
    mine.optimized_model_filepath = str(tmp_path / "m.ort")
    monkeypatch.setattr(lifecycle, "protect", None)
    for path in (tmp_path / "m.onnx", tmp_path / "m.ort"):
        session = onnx_bev.InferenceSession(path, mine if path.suffix == ".onnx" else None)
        assert session._model_path == str(path)
        assert session.get_modelmeta().custom_metadata_map == {"licence": "mine"}
        assert session.run(None, {"x": np.ones(1, "f4")})[0].tolist() == [-1]


def test_a_model_in_a_text_format(tmp_path):
    onnx.save(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"), tmp_path / "m.textproto")
    session = onnx_bev.InferenceSession(tmp_path / "m.textproto")
    assert session.run(None, {"x": np.ones(1, "f4")})[0].tolist() == [-1]


def test_a_copy_outlives_its_original():
    python("""
        import copy, gc, os
        import onnx_bev
        from onnx_bev._runtime import bridge
        from tests.support import assert_same, example, feeds, model_of, reference
        op, case = example("BEVPoolV3", 2)
        session = copy.copy(onnx_bev.InferenceSession(model_of(op, case)))
        gc.collect()
        session.set_providers(["CPUExecutionProvider"])
        assert_same(session.run(None, feeds(case)), reference(op, case))
        if os.fork() == 0:
            del session  # its destructor would wait for the parent's threads
            os._exit(0 if bridge._targets else 1)
        assert os.wait()[1] == 0
        del session
        gc.collect()
        assert not bridge._targets
    """)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_a_deep_copy_is_refused_as_in_onnxruntime(duplicate):
    model = model_of(OP, CASE)
    ours = onnx_bev.InferenceSession(model)
    for session in (ours, onnxruntime.InferenceSession(onnx_bev.lower(model).SerializeToString())):
        with pytest.raises(TypeError, match="pickle"):
            duplicate(session)
    assert_same(ours.run(None, FEED), EXPECTED)


def test_onnxruntimes_own_errors_come_through():
    model = parse("""g (float[1, 1] x, bool[1, 1] m, int64 i) => (float[1] y)
        { t = onnx_bev.SelectWithBytesMask(x, x, m)  y = Gather(t, i) }""")
    feed = {"x": np.ones((1, 1), "f4"), "m": np.ones((1, 1), bool), "i": np.array(5)}
    with pytest.raises(Exception, match="out of data bounds"):
        onnx_bev.InferenceSession(model).run(None, feed)
