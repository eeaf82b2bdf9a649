"""Lowered files give our cells and our order in OpenVINO, which divides and counts its own way."""

import numpy as np
import pytest

import onnx_bev
from onnx_bev._opdef import Case
from tests.support import (
    around_edges,
    assert_same,
    example,
    feeds,
    model_of,
    parse,
    reference,
    run_in_openvino,
    stock,
)


def agrees_in_both(model, feed):
    expected, lowered = stock(model, 1).run(None, feed), onnx_bev.lower(model)
    for results in (stock(lowered, 1).run(None, feed), run_in_openvino(lowered, feed)):
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize(
    "rounding",
    [
        "f = Floor(q)  y = Cast <to = 6> (f)",
        "y = Cast <to = 6> (q)",
        "h = Div(q, three)  m = Max(h, least)  f = Ceil(m)  y = Cast <to = 6> (f)",
    ],
)
def test_a_models_own_cells(rounding):
    model = parse(f"""g (float[N] x) => (int32[N] y)
        <float least = {{-39.68}}, float size = {{0.16}}, float three = {{3}}> {{
            d = Sub(x, least)  q = Div(d, size)  {rounding} }}""")
    agrees_in_both(model, {"x": around_edges(-39.68, 0.16, 500)})


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_models_own_cell_numbers(dtype):
    model = parse(f"""g ({dtype}[N] x) => ({dtype}[N] q, {dtype}[N] r, {dtype}[N] f)
        <{dtype} size = {{1600}}> {{
            q = Div(x, size)  r = Mod(x, size)  f = Mod <fmod = 1> (x, size) }}""")
    near_multiples = np.arange(-(10**6), 10**6, 9973)[:, None] * 1600 + [-1, 0, 1]
    agrees_in_both(model, {"x": near_multiples.ravel().astype(dtype)})


def test_other_divisions_are_left_alone():
    model = parse("""g (float[N] x) => (float[N] y, int64[1] half) <int64 two = {2}> {
        y = Div(x, x)  size = Shape(x)  half = Div(size, two) }""")
    assert [node.op_type for node in onnx_bev.lower(model).graph.node] == ["Div", "Shape", "Div"]


def lowered_in_openvino(op, case):
    return run_in_openvino(onnx_bev.lower(model_of(op, case, dynamic=True)), feeds(case))


def test_the_cells_of_box_centres():
    op, case = example("Gaussian")
    along = around_edges(-51.2, 0.1 * 3, 100)
    boxes = np.ones((7, len(along)), "f4")
    boxes[:2] = along
    grid = {"voxel_size_x": 0.1, "voxel_size_y": 0.1, "pc_range_x": -51.2, "pc_range_y": -51.2}
    case = case.but("", gt_boxes=boxes, num_max_objs=len(along), feature_map_stride=3, **grid)
    assert_same(lowered_in_openvino(op, case), reference(op, case))


def test_the_cells_of_vector_pooling():
    op, case = example("VectorPool")
    xyz = np.zeros((3, 35), "f4")
    xyz[0] = around_edges(-1.2, 2.4 / 7, 7)
    inputs = {"xyz": xyz, "features": xyz.T.copy(), "center_xyz": [[0, 0, 0]]}
    counts = {"xyz_batch_cnt": [35], "center_xyz_batch_cnt": [1]}
    case = case.but("", grid=[7, 1, 1], max_distance=1.2, **inputs, **counts)
    assert_same(lowered_in_openvino(op, case), reference(op, case))


def test_the_greatest_int32_is_no_rank():
    op, case = example("BEVPoolV3")
    with pytest.raises(RuntimeError, match="'ranks_bev' must index the cells"):
        lowered_in_openvino(op, case.but("", ranks_bev=[0, 2**31 - 1, 0]))


def test_sites_whose_keys_would_pass_2_to_the_31_fail_the_run():
    op, _ = example("SparseNeighbors")
    window = {"spatial_shape": [41, 1600, 1408], "kernel_shape": [3] * 3, "submanifold": 1}
    case = Case("", {"indices": np.int32([[21, 40, 1599, 1406], [21, 40, 1599, 1407]])}, window)
    assert_same(lowered_in_openvino(op, case), reference(op, case))

    case = case.but("", indices=case.inputs["indices"] + np.int32([1, 0, 0, 0]))
    with pytest.raises(RuntimeError, match="more cells than this runtime's integers"):
        lowered_in_openvino(op, case)
    lowered = stock(onnx_bev.lower(model_of(op, case, dynamic=True)))
    assert_same(lowered.run(None, feeds(case)), reference(op, case))
