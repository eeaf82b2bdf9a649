"""Each fast path is taken. These look at what the session does, and time nothing."""

import gc
import weakref

import numpy as np
import onnx
import pytest

import onnx_bev
from onnx_bev._compute.buffers import Buffer, Buffers
from onnx_bev._compute.context import Context
from onnx_bev._opdef.call import BoundCall
from onnx_bev._runtime import bridge
from tests.support import (
    assert_same,
    example,
    feeds,
    inferred,
    integer_inputs,
    model_of,
    options,
    parse,
    reference,
    stock,
)

OP, CASE = example("BEVPoolV3", 2)
RANKS = integer_inputs(CASE)


@pytest.fixture
def traffic(monkeypatch):
    """The shapes that cross the bridge: (inputs, outputs) for each call of a node."""
    calls, invoke = [], bridge._invoke

    def spy(target, arrays):
        results = invoke(target, arrays)
        calls.append(([array.shape for array in arrays], [item.array.shape for item in results]))
        return results

    monkeypatch.setattr(bridge, "_invoke", spy)
    return calls


@pytest.mark.parametrize(("end", "used", "copied"), [("count", 2, 2), ("more", 3, 3)])
def test_padding_is_left_out_only_where_nothing_reads_it(end, used, copied, traffic):
    op, case = example("Voxelization")
    model = parse(f"""
        g (float[N, 3] points, float[3] voxel_size, float[6] coors_range)
        => (float[?, 2, 3] used, int64[2] size) <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
            voxels, coors, counts, found = onnx_bev.Voxelization <max_points = 2, max_voxels = 3>
                (points, voxel_size, coors_range)
            count = Cast <to = 7> (found)
            more = Add(count, one)
            used = Slice(voxels, zero, {end})
            size = Shape(coors)
        }}""")
    results = onnx_bev.InferenceSession(model).run(None, feeds(case))
    assert_same(results, [reference(op, case)[0][:used], np.array([3, 3])])
    assert traffic[0][1][:2] == [(copied, 2, 3), (3, 3)]


@pytest.mark.parametrize(
    "cut",
    [
        "Slice(voxels, back, count)",
        "Slice(voxels, zero, count, one)",
        "Slice(voxels, zero, count, zero, back)",
        "Slice(voxels, zero, count, zero, two)",
        "Slice(voxels, count, far)",
        "Slice(voxels, zero, narrowed)",
    ],
)
def test_any_other_slice_sees_the_padding(cut, traffic):
    model = parse(f"""
        g (float[N, 3] points, float[3] voxel_size, float[6] coors_range) => (float[?, ?, 3] y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] back = {{-2}}, int64[1] far = {{9}}> {{
            voxels, coors, counts, found = onnx_bev.Voxelization <max_points = 2, max_voxels = 3>
                (points, voxel_size, coors_range)
            count = Cast <to = 7> (found)
            flag = Cast <to = 9> (found)
            narrowed = Cast <to = 7> (flag)
            y = {cut}
        }}""")
    feed = feeds(example("Voxelization")[1])
    results = onnx_bev.InferenceSession(model).run(None, feed)
    assert_same(results, stock(onnx_bev.lower(model)).run(None, feed))
    assert traffic[0][1][0] == (3, 2, 3)


@pytest.mark.parametrize("given", [None, options(1)])
def test_constants_are_folded_and_prepared(given, traffic, monkeypatch):
    kernel, prepared = OP.part("kernel"), []

    def spy(constants, declared, prepare=kernel.prepare, **attrs):
        prepared.append((sorted(constants), attrs["c"]))
        return prepare(constants, declared, **attrs)

    monkeypatch.setattr(kernel, "prepare", spy)
    monkeypatch.setattr(kernel, "scatter_rows", None)  # the path for fed ranks
    wide = CASE.but("", ranks_bev=CASE.inputs["ranks_bev"].astype("i8"))
    model = model_of(OP, wide, constants=RANKS)
    model.graph.initializer[-1].name = "wide"
    model.graph.node.insert(0, onnx.helper.make_node("Cast", ["wide"], ["ranks_bev"], to=6))
    results = onnx_bev.InferenceSession(model, given).run(None, feeds(CASE, RANKS))
    assert_same(results, reference(OP, CASE))
    assert prepared == [(sorted(RANKS), CASE.attrs["c"])]
    assert traffic[0][0] == [CASE.inputs["depth"].shape, CASE.inputs["feat"].shape]


def test_spinning_is_off_beside_our_kernels():
    session = onnx_bev.InferenceSession(model_of(OP, CASE))
    in_force = session._sess.session_options
    assert in_force.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_a_packed_constant_frees_its_original():
    constants = {name: CASE.inputs[name].copy() for name in RANKS}
    originals = [weakref.ref(array) for array in constants.values()]
    attrs = inferred(OP, CASE).attrs
    call = BoundCall(OP, attrs, "", ["depth", "feat"], constants, Context(), {})
    del constants
    gc.collect()
    assert [original() for original in originals] == [None] * 3
    assert_same(call([CASE.inputs["depth"], CASE.inputs["feat"]]), reference(OP, CASE))


def test_a_buffer_survives_a_changing_row_count():
    buffer = Buffer()
    arrays = [buffer.view((rows, 4), np.float32) for rows in [*range(1000, 1400), 7, 1200]]
    assert len({array.ctypes.data for array in arrays}) == 2


def test_nodes_share_outputs_but_not_state():
    shared = Buffers()
    first, second = Context(1, shared), Context(1, shared)
    assert np.shares_memory(first.buffer("out", (9,)), second.buffer("out", (9,)))
    first.state("seen", (9,), np.int32)[:] = 1
    first.zeroed_once("grid", (9,))[:] = 1
    assert first.zeroed_once("grid", (9,)).all()
    assert not second.state("seen", (9,), np.int32).any()
    assert not second.zeroed_once("grid", (9,)).any()
    assert first.state("seen", (9,), np.int32).all()
