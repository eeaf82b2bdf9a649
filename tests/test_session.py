"""The session as a stand-in for onnxruntime's. Whatever could kill the process is in test_safety.py."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import onnx_bev
from onnx_bev._compute import threads
from tests.support import (
    assert_same,
    example,
    feeds,
    integer_inputs,
    model_of,
    options,
    parse,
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


@pytest.mark.parametrize(("end", "rows"), [("count", 2), ("more", 3)])
def test_voxel_padding_is_dropped_only_where_nothing_reads_it(end, rows):
    op, case = example("Voxelization")
    model = parse(f"""
        g (float[N, 3] points, float[3] voxel_size, float[6] coors_range) => (float[?, 2, 3] used, int64[2] size)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
            voxels, coors, counts, found = onnx_bev.Voxelization <max_points = 2, max_voxels = 3>
                (points, voxel_size, coors_range)
            count = Cast <to = 7> (found)
            more = Add(count, one)
            used = Slice(voxels, zero, {end})
            size = Shape(coors)
        }}""")
    used, size = onnx_bev.InferenceSession(model).run(None, feeds(case))
    assert_same([used, size], [reference(op, case)[0][:rows], np.array([3, 3])])


def test_an_optimised_copy_is_refused(tmp_path):
    mine = options(1)
    mine.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    with pytest.warns(UserWarning, match="private nodes"):
        onnx_bev.InferenceSession(model_of(OP, CASE), mine)
    with pytest.raises(onnx_bev.ModelError, match="use the original model"):
        onnx_bev.InferenceSession(tmp_path / "optimised.onnx")


def test_a_model_without_our_nodes():
    session = onnx_bev.InferenceSession(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"))
    assert session.run(None, {"x": np.ones(1, "f4")})[0].tolist() == [-1]
