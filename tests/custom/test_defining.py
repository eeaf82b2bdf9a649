"""What a definition can say, and the definitions that are refused."""

import re
import sys
from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_bev
from onnx_bev import operator
from onnx_bev._custom.calling import describe
from onnx_bev._ops.bev_pool_v3.spec import BEV_POOL_V3
from tests.custom.support import model_of, output_shapes
from tests.support import arrays, assert_same, parse, reference, stock

X = np.float32([[1, 5, 0], [4, 2, 3]])


@operator(
    "acme.pooling::BEVPoolV3",
    inputs={
        "depth": "float32?",
        "feat": "float32[..., c]",
        "ranks_depth": "int32[P]?",
        "ranks_feat": "int32[P]?",
        "ranks_bev": "int32[P]",
    },
    outputs={"out": "float32[b, d, h, w, c]"},
)
def pool(
    depth,
    feat,
    ranks_depth,
    ranks_feat,
    ranks_bev,
    *,
    with_depth: bool | None = None,
    b: int,
    d: int,
    h: int,
    w: int,
    c: int,
):
    inputs = depth, feat, ranks_depth, ranks_feat, ranks_bev
    return onnx_bev.functional.bev_pool_v3(*inputs, with_depth=with_depth, b=b, d=d, h=h, w=w, c=c)


@pool.lowering
def _(op, *inputs, **attrs):
    return op.BEVPoolV3(*inputs, **attrs)


def test_bev_pool_v3_has_the_schema_of_ours():
    def signature(domain):
        schema = onnx.defs.get_schema("BEVPoolV3", domain=domain)
        tensors = [(item.name, item.option, item.types) for item in schema.inputs + schema.outputs]
        return tensors, {key: (item.type, item.required) for key, item in schema.attributes.items()}

    assert signature("acme.pooling") == signature("onnx_bev")


@pytest.mark.parametrize("case", BEV_POOL_V3.part("cases").CASES, ids=lambda case: case.name)
def test_bev_pool_v3s_cases(case):
    names = [spec.name if spec.name in case.inputs else "" for spec in BEV_POOL_V3.inputs]
    model = model_of("acme.pooling::BEVPoolV3", case.inputs, inputs=names, **case.attrs)
    if case.error:
        with pytest.raises(onnx_bev.Error, match=f"node 'tested'.*{re.escape(case.error)}"):
            onnx_bev.InferenceSession(model).run(None, case.inputs)
        return
    expected = reference(BEV_POOL_V3, case)
    onnx_bev.check_model(model)
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    assert output_shapes(inferred) == [list(expected[0].shape)]
    assert_same([pool(*arrays(BEV_POOL_V3, case), **case.attrs)], expected)
    for session in (
        onnx_bev.InferenceSession(model),
        ReferenceEvaluator(model, new_ops=onnx_bev.reference.OPS),
        stock(onnx_bev.lower(model), threads=1),
    ):
        assert_same(session.run(None, case.inputs), expected)


def test_attributes_arrive_in_their_python_types():
    seen = []

    @operator("acme::Kinds", inputs={"x": "float32"}, outputs={"y": "float32[]"})
    def kinds(
        x,
        *,
        op: "int",
        flag=True,
        mode: Literal["sum", "max"] = "sum",
        axes: Sequence[int] = (),
        scales: tuple[float, ...] | None = None,
        ctx=0.1,
    ):
        seen.append((op, flag, mode, axes, scales, ctx))
        return x.sum()

    model = model_of("acme::Kinds", {"x": X}, op=3, flag=0, mode="max", scales=[0.5])
    assert_same(onnx_bev.InferenceSession(model).run(None, {"x": X}), [np.float32(15)])
    kinds(x=[1], op=2, axes=[1, 2])
    tenth = float(np.float32(0.1))
    expected = [(3, False, "max", (), (0.5,), tenth), (2, True, "sum", (1, 2), None, tenth)]
    assert repr(seen) == repr(expected)
    with pytest.raises(onnx_bev.ModelError, match=r"'tested'.*'op' is missing") as raised:
        onnx_bev.check_model(model_of("acme::Kinds", {"x": X}, mode="min"))
    assert "expected 'sum' or 'max'" in str(raised.value)


@pytest.mark.parametrize("infer", [onnx.shape_inference.infer_shapes, onnx_bev.infer_shapes])
def test_shapes_from_texts(infer):
    @operator(
        "acme::Positives",
        inputs={"x": "float32[..., C]", "floor": "float32[...]?"},
        outputs={"sums": "float32[...]", "values": "float32[V]", "places": "int64[V, 2]"},
    )
    def positives(x, floor=None):
        return x.sum(-1), x[x > 0], np.argwhere(x > 0)

    model = model_of("acme::Positives", {"x": X}, ["sums", "values", "places"])
    sums, values, places = output_shapes(infer(model))
    assert sums == ["x0"] and values[0] and places == [values[0], 2]
    assert_same(onnx_bev.InferenceSession(model).run(None, {"x": X}), positives(X))
    with pytest.raises(onnx_bev.InputError, match=re.escape("with ... = [2]")):
        positives(X, X)


def halves_shape(x, extra, *, parts):
    if parts < 1 or (parts > 2 and x[0] % parts):
        raise ValueError("it does not divide")
    return (x[0] // parts, x[1]), (None, 1 if extra is None else extra[0])


@operator(
    "acme::Halves",
    inputs={"x": "float32[N, C]", "extra": "float32[E]?"},
    outputs={"head": "float32", "rest": "int64"},
    shapes=halves_shape,
)
def halves(x, extra, *, parts: int = 2):
    return x[: len(x) // parts], np.flatnonzero(x)[:, None]


@pytest.mark.parametrize("infer", [onnx.shape_inference.infer_shapes, onnx_bev.infer_shapes])
def test_shapes_from_a_function(infer):
    def shapes(**options):
        return output_shapes(infer(model_of("acme::Halves", {"x": X}, ["head", "rest"], **options)))

    assert shapes(dynamic=False)[0] == [1, 3]
    head, rest = shapes()
    assert head[0] != "x0" and head[1] == "x1" and rest[1] == 1


def test_a_shape_function_refuses_once_it_knows_enough():
    def model(dynamic):
        return model_of("acme::Halves", {"x": X}, ["head", "rest"], dynamic=dynamic, parts=3)

    message = "node 'tested'.*`shapes` raised ValueError: it does not divide"
    with pytest.raises(onnx_bev.ModelError, match=message):
        onnx_bev.check_model(model(dynamic=False))
    session = onnx_bev.InferenceSession(model(dynamic=True))
    assert session.run(None, {"x": X.T.copy()})[0].shape == (1, 2)
    with pytest.raises(onnx_bev.InputError, match=message):
        session.run(None, {"x": X})


def test_a_label_parts_two_lists_of_types():
    either = "float16|float32[N]"

    @operator(
        "acme::Mix", inputs={"a": either, "b": either, "c": f"W: {either}"}, outputs={"y": either}
    )
    def mix(a, b, c):
        return a + b + c

    half, full = X[0].astype("f2"), X[0]
    feed = {"a": half, "b": half, "c": full}
    assert_same(onnx_bev.InferenceSession(model_of("acme::Mix", feed)).run(None, feed), [half * 3])
    with pytest.raises(onnx_bev.ModelError, match="'b' is float32, expected float16 like 'a'"):
        onnx_bev.check_model(model_of("acme::Mix", feed | {"b": full}))


def test_in_a_subgraph_a_function_and_with_constants():
    @operator("acme::Relu", inputs={"x": "float32[N]"}, outputs={"y": "float32[N]"})
    def leaky(x):
        return np.maximum(x, x / 2)

    leaky.lowering(lambda op, x: op.Max(x, x / 2))
    model = parse(
        """g (float[N] x, bool flag) => (float[N] y) <float[1] c = {-4}> {
            a = local.Inner(x)
            b = acme.Relu(c)
            y = If(flag) <then_branch = t () => (float[N] u) { s = Add(a, b) u = acme.Relu(s) },
                          else_branch = e () => (float[N] v) { v = Relu(a) }>
        }
        <domain: "local", opset_import: ["acme": 1]> Inner (x) => (y) { y = acme.Relu(x) }""",
        opset=13,
        domains=("local", "acme"),
    )
    onnx_bev.check_model(model)
    feed = {"x": np.float32([-8, 5]), "flag": np.array(True)}
    for session in (
        onnx_bev.InferenceSession(model),
        onnx_bev.InferenceSession(onnx_bev.convert(model)),
        stock(onnx_bev.lower(model)),
    ):
        assert session.run(None, feed)[0].tolist() == [-3, 3]


def test_an_unknown_node_says_how_to_define_it():
    model = model_of("acme::Halve", {"x": X})
    for tool in (onnx_bev.check_model, onnx_bev.InferenceSession, onnx_bev.lower):
        with pytest.raises(onnx_bev.ModelError, match=r"did you mean 'Halves'.*onnx_bev\.operator"):
            tool(model)


def sized(x, *, N: float = 1.0): ...
def untyped(x, *, k): ...
def nested(x, *, k: list[list[int]]): ...
def misnamed(x, *, k: "Nothing"): ...  # noqa: F821
def wrong_default(x, *, k: int = 0.5): ...


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "RowMax"}, "a domain of your own and a type"),
        ({"name": "::RowMax"}, "a domain of your own and a type"),
        ({"name": "onnx_bev::RowMax"}, "'onnx_bev' is reserved"),
        ({"name": "ai.onnx.contrib::RowMax"}, "is reserved"),
        ({"name": "mmdeploy::bev_pool_v2"}, "converts that node already"),
        ({"inputs": ["x"]}, "inputs must be a dict"),
        ({"outputs": {}}, "outputs must be a dict"),
        ({"inputs": {"x": np.float32}}, "is not a text like"),
        ({"inputs": {"x": "flaot32[N]"}}, "input 'x': there is no type 'flaot32' (did you mean"),
        ({"inputs": {"x": "float32[N + 1]"}}, "compute other sizes in `shapes`"),
        ({"inputs": {"x": "float32[N, ...]"}}, "a leading '...'"),
        ({"inputs": {"x": "float32[N]?"}}, "at least one input must be required"),
        ({"outputs": {"y z": "float32[N]"}}, "'y z' is not a name"),
        ({"outputs": {"y": "float32[N]?"}}, "cannot be optional"),
        ({"outputs": {"y": "float32"}}, "needs either a shape"),
        ({"outputs": {"y": "float32[...]"}}, "no required input has"),
        ({"outputs": {"y": "int32|int64[N]"}}, "a required input must have the same types"),
        ({"outputs": {"y": "T: int32[N]", "z": "T: bool[N]"}}, "stands for two lists"),
        ({"shapes": lambda x: x}, "and not both"),
        ({"outputs": {"y": "float32"}, "shapes": lambda: ()}, "`shapes` must take each input"),
        ({"body": None}, "is not a Python function"),
        ({"body": lambda y: y}, "must take (x)"),
        ({"body": lambda x, scale=1: x}, "attributes after a `*`"),
        ({"body": lambda *x: x}, "must take (x)"),
        ({"body": lambda x=None: x}, "end its text with '?'"),
        ({"body": sized}, "is used as a size"),
        ({"body": untyped}, "annotate attribute 'k'"),
        ({"body": nested}, "annotate attribute 'k'"),
        ({"body": misnamed}, "cannot read the type of attribute 'k'"),
        ({"body": wrong_default}, "attribute 'k' is 0.5"),
    ],
)
def test_a_bad_definition_is_refused_and_leaves_nothing(change, message):
    arguments = {"name": "acme::Bad", "inputs": {"x": "float32[N]"}, "outputs": {"y": "float32[N]"}}
    arguments |= change
    body = arguments.pop("body", lambda x: x)
    with pytest.raises(onnx_bev.InputError, match=f"^cannot define .*{re.escape(message)}"):
        operator(**arguments)(body)
    assert not onnx.defs.has("Bad", "acme")


@pytest.mark.parametrize(
    "error", [ValueError("too short"), SyntaxError("too short", ("f", 1, 1, "x y"))]
)
def test_an_exception_is_described_by_its_message_and_then_its_notes(error):
    error.__notes__ = ["in row 3", "of the table"]
    notes = "; in row 3; of the table" * (sys.version_info >= (3, 11))
    assert describe(error) == f"{type(error).__name__}: too short{notes}"
