"""check_model, infer_shapes and the schemas."""

import os
import pickle
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import onnx_bev
from tests.support import example, model_of, parse, python

POOL = "onnx_bev.BEVPoolV3 <b = 1, d = 1, h = 2, w = 3, c = 4>"


def problems(model):
    """The checker's message, which the session must give too."""
    with pytest.raises(onnx_bev.ModelError) as checked:
        onnx_bev.check_model(model)
    with pytest.raises(onnx_bev.ModelError) as opened:
        onnx_bev.InferenceSession(model)
    assert str(opened.value) in str(checked.value) or "onnxruntime cannot open" in str(opened.value)
    return str(checked.value)


def shapes(graph):
    return {
        value.name: [
            dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None)
            for dim in value.type.tensor_type.shape.dim
        ]
        for value in (*graph.value_info, *graph.output)
    }


def test_every_problem_is_listed_with_its_node():
    message = problems(
        parse(f"""
        g (float[P, 4] feat, int64[P] wide, int32[P, 1] deep, int32[P] ranks, float[9, 3] xyz, int32[1] n)
        => (float[1, 1, 2, 3, 5] declared) {{
            [type] a = {POOL} ("", feat, "", "", wide)
            [rank] b = {POOL} ("", feat, "", "", deep)
            [size] c = onnx_bev.StackBallQuery <max_radius = 1.0, sample_num = 2> (xyz, xyz, n, n)
            [attributes] d = onnx_bev.StackBallQuery <max_radius = -1.0, sample_nun = 2> (xyz, xyz, n)
            [misspelt] e = onnx_bev.BevPoolV2(feat)
            [contradiction] f = onnx_bev.BEVPoolV3 <b = 1, d = 1, h = 2, w = 3, c = 4, with_depth = 1>
                ("", feat, "", "", ranks)
            [partial] g = {POOL} (feat, feat, "", ranks, ranks)
            [huge] h = onnx_bev.BEVPoolV3 <b = 9, d = 9, h = 9000, w = 9000, c = 4> ("", feat, "", "", ranks)
            [output] declared = {POOL} ("", feat, "", "", ranks)
            [stranger] i = Mystery(feat)
        }}""")
    )
    for node, cause in [
        ("type", "'ranks_bev' is int64, expected int32"),
        ("rank", "'ranks_bev' has shape [P, 1], expected [P]"),
        ("size", "each point is a column"),
        ("attributes", "unknown attribute 'sample_nun' (did you mean 'sample_num'?)"),
        ("attributes", "'max_radius' is -1.0, expected a finite float > 0"),
        ("attributes", "attribute 'sample_num' is missing"),
        ("attributes", "input 'center_xyz_batch_cnt' is missing"),
        ("misspelt", "did you mean 'BEVPoolV3'?"),
        ("contradiction", "'with_depth' is 1, but input 'depth' is omitted"),
        ("partial", "input 'ranks_depth' is missing"),
        ("huge", "exceeds 2^31 elements"),
        ("output", "declared as [1, 1, 2, 3, 5], but is [1, 1, 2, 3, 4]"),
    ]:
        assert re.search(f"node '{node}' .*{re.escape(cause)}", message), (node, message)
    assert "cannot run 1 node of type 'Mystery'" in message


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_radius", 1),
        ("max_radius", float("nan")),
        ("sample_num", 2.0),
        ("sample_num", [2]),
        ("sample_num", "2"),
        ("sample_num", 2**31),
    ],
)
def test_attributes_of_the_wrong_kind(name, value):
    op, case = example("StackBallQuery")
    assert f"attribute '{name}' is " in problems(model_of(op, case.but("", **{name: value})))


def test_opset_of_the_domain():
    model = model_of(*example("Gaussian"))
    model.opset_import[1].version = 99
    assert re.search("node 'tested'.*imports opset 99.*upgrade", problems(model))
    del model.opset_import[1]
    assert "imports no opset" in problems(model)


def test_standard_nodes_are_checked_too():
    model = parse(f"""g (float[P, 4] feat, int32[P] ranks, float[7] other) => (float[1, 1, 2, 3, 4] y)
        {{ grid = {POOL} ("", feat, "", "", ranks)  [adder] y = Add(grid, other) }}""")
    assert "adder" in problems(model)


@pytest.mark.parametrize(
    "content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"PK\x03\x04" + bytes(40)]
)
def test_files_that_are_no_model(content, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    assert "m.onnx is not an ONNX model" in problems(tmp_path / "m.onnx")
    assert "No such file" in problems(tmp_path / "absent.onnx")


@pytest.mark.parametrize("infer", [onnx.shape_inference.infer_shapes, onnx_bev.infer_shapes])
def test_shapes_flow_through_functions_and_subgraphs(infer):
    model = parse("""
        g (float[3, N] xyz, float[M, 3] centres, int32[?] n, bool flag) => (int32[?, ?] y, int32[?, ?] z) {
            balls = local.Query <k = 5> (xyz, centres, n)
            y = Transpose(balls)
            z = If(flag) <
                then_branch = yes () => (a)
                    { a = onnx_bev.StackBallQuery <max_radius = 1.0, sample_num = 7> (xyz, centres, n, n) },
                else_branch = no () => (b) { b = local.Query <k = 7> (xyz, centres, n) }>
        }
        <domain: "local", opset_import: ["": 18, "onnx_bev": 1]>
        Query <k> (p, c, n) => (out)
            { out = onnx_bev.StackBallQuery <max_radius = 1.0, sample_num: int = @k> (p, c, n, n) }""")
    before = model.SerializeToString()
    inferred = infer(model)
    assert shapes(inferred.graph) == {"balls": ["M", 5], "y": [5, "M"], "z": ["M", 7]}
    assert (len(inferred.functions), model.SerializeToString()) == (1, before)
    model.graph.node[0].attribute[0].i = 0
    assert re.search("node 'Query/StackBallQuery.*'sample_num' is 0", problems(model))


def test_unknown_ranks_and_types_pass():
    op, case = example("BEVPoolV3")
    model = model_of(op, case)
    model.graph.input[1].type.tensor_type.ClearField("shape")
    model.graph.input[0].name = "before"
    model.graph.node.insert(
        0, helper.make_node("Gelu", ["before"], ["depth"], domain="com.microsoft")
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx_bev.check_model(model)
    assert shapes(onnx_bev.infer_shapes(model).graph)["out"] == [1, 1, 1, 3, 2]


def test_stock_checker_refuses_bad_nodes():
    op, case = example("StackBallQuery")
    model = model_of(op, case.but("", xyz=np.zeros((4, 3), "f4")))
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("idx", TensorProto.INT32, [None, None])
    )
    with pytest.raises(onnx.shape_inference.InferenceError, match="each point is a column"):
        onnx.checker.check_model(model, full_check=True)


def test_importing_and_checking_load_no_back_end():
    python(
        """
        import sys, onnx_bev
        onnx_bev.check_model("models/camera_bev.onnx")
        assert not {"numba", "onnxruntime", "torch"} & set(sys.modules)
    """,
        with_torch=True,
        env=os.environ,
    )


@pytest.mark.parametrize(
    ("node", "declared", "message"),
    [
        (f'y = {POOL} ("", feat, "", "", ranks, ranks)', "float", "it has 6 inputs, expected 5"),
        (f'y, z = {POOL} ("", feat, "", "", ranks)', "float", "it has 2 outputs, expected 1"),
        (f'y = {POOL} ("", feat, "", "", ranks)', "int32", "declared as int32, but is float32"),
    ],
)
def test_counts_and_declared_types(node, declared, message):
    text = f"g (float[P, 4] feat, int32[P] ranks) => ({declared}[1, 1, 2, 3, 4] y) {{ [n] {node} }}"
    assert re.search(f"node 'n' .*{message}", problems(parse(text)))


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04\x00\x00\x08\x08archive/data.pkl", "onnx-bev export"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "onnx-bev export"),  # PyTorch's old format
    ],
)
def test_another_kind_of_file(content, advice):
    assert advice in problems(content)


@pytest.mark.parametrize("with_ours", [False, True])
@pytest.mark.parametrize(
    ("node", "runs"),
    [
        ("SimplifiedLayerNormalization(x, s)", True),
        ("com.microsoft.Gelu(x)", True),
        ("com.microsoft.Mystery(x)", False),
        ("ai.onnx.contrib.Inverse(x)", True),
        ("ai.onnx.contrib.Mystery(x)", False),
        ("Mystery(x)", False),
        ("Mish(x)", False),  # newer than the model's opset
    ],
)
def test_the_checker_and_the_session_agree(node, runs, with_ours):
    last = "onnx_bev.SelectWithBytesMask(t, z, m)" if with_ours else "Identity(t)"
    text = f"g (float[2, 2] x, float[2] s, float z, bool[2, 2] m) => (float[2, 2] y) {{ t = {node}  u = {last}  y = Neg(u) }}"
    model = parse(text, 13, ["com.microsoft", "ai.onnx.contrib"])
    if runs:
        onnx_bev.check_model(model)
        feed = {
            "x": np.eye(2, dtype="f4"),
            "s": np.ones(2, "f4"),
            "z": np.ones((), "f4"),
            "m": np.zeros((2, 2), bool),
        }
        assert onnx_bev.InferenceSession(onnx_bev.convert(model)).run(None, feed)[0][0, 0] < 0
    else:
        assert node.partition("(")[0].rpartition(".")[2] in problems(model)
