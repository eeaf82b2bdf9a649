"""Every route, for the trial's operators. They are registered here, so this runs in a child."""

import concurrent.futures
import importlib.util
import io

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_bev
from onnx_bev import functional
from onnx_bev._ops.registry import register
from tests.passes.foreign import test_pooling
from tests.released import test_models
from tests.support import assert_same, example, feeds, model_of, parse, reference, stock
from tests.trial.pick_rows.spec import PICK_ROWS
from tests.trial.rotated_box_nms_2.spec import ROTATED_BOX_NMS_2

NEXT = onnx_bev.OPSET + 1
PICKING = {"columns": (3, 0), "scales": (0.5, 0.123456789), "take": "clear"}
BOXES = np.float32([[x, 0, 0, 1, 1, 1, 0] for x in (0, 0, 5, 9, 20)])
FEED = {"boxes": BOXES, "flags": np.uint8([0, 0, 0, 0, 1]), "scores": np.float32([1, 2, 3, 4, 5])}
EXPECTED = [BOXES[:4, [3, 0]] * np.float32(PICKING["scales"]), np.arange(4), np.array([4, 3])]
BODY = """g (float[N, 7] boxes, uint8[N] flags, float[N] scores) => (y, rows, keep) {
    [pick] y, rows = onnx_bev.PickRows <columns = [3, 0], scales = [0.5, 0.123456789], take = "clear"> (boxes, flags)
    [nms] keep = onnx_bev.RotatedBoxNms <iou_threshold = 0.5, most = 2> (boxes, scores) }"""


@pytest.fixture(autouse=True, scope="module")
def registered_while_a_session_runs():
    """Every layer is loaded first, so each must take in the operators late."""
    assert onnx_bev.reference.OPS and (not importlib.util.find_spec("torch") or onnx_bev.torch)
    op, case = example("RotatedBoxNms")
    session = onnx_bev.InferenceSession(model_of(op, case))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        runs = [pool.submit(session.run, None, feeds(case)) for _ in range(300)]
        runs[0].result()
        register(PICK_ROWS)
        register(ROTATED_BOX_NMS_2)
    for results in (runs[-1].result(), session.run(None, feeds(case))):
        assert_same(results, reference(op, case))


def model(opset=NEXT):
    result = parse(BODY)
    result.opset_import[1].version = opset
    return result


def our_opset(proto):
    (version,) = [item.version for item in proto.opset_import if item.domain == "onnx_bev"]
    return version


@pytest.mark.parametrize(
    "route",
    [
        onnx_bev.InferenceSession,
        lambda proto: ReferenceEvaluator(proto, new_ops=onnx_bev.reference.OPS),
        lambda proto: onnx_bev.InferenceSession(onnx_bev.convert(proto)),
        lambda proto: stock(onnx_bev.lower(proto)),
        lambda proto: stock(onnx_bev.lower(proto, keep_nodes=True)),
    ],
)
def test_file(route):
    onnx_bev.check_model(model())
    assert_same(route(model()).run(None, FEED), EXPECTED)


def test_the_last_opset_has_neither():
    with pytest.raises(
        onnx_bev.ModelError, match=rf"(?s)'pick'.*import opset {NEXT}.*'nms'.*'most'"
    ):
        onnx_bev.check_model(model(NEXT - 1))


@pytest.mark.parametrize("infer", [onnx.shape_inference.infer_shapes, onnx_bev.infer_shapes])
def test_outputs_share_their_symbol(infer):
    y, rows, keep = (value.type.tensor_type.shape.dim for value in infer(model()).graph.output)
    assert y[0].dim_param == rows[0].dim_param != keep[0].dim_param
    assert y[0].dim_param and y[1].dim_value == 2


def test_on_arrays():
    picked = functional._call("PickRows", [BOXES, FEED["flags"]], **PICKING)
    keep = functional._call("RotatedBoxNms", [BOXES, FEED["scores"]], iou_threshold=0.5, most=2)
    assert_same([*picked, keep], EXPECTED)
    assert functional.nms3d(BOXES, FEED["scores"], 0.5).tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"columns": [-1]}, r"'columns' is \[-1\]"),
        ({"scales": [1, np.inf]}, "expected a list of finite floats"),
        ({"take": "all"}, "'take' is 'all', expected 'set' or 'clear'"),
    ],
)
def test_bad_attributes(change, message):
    with pytest.raises(onnx_bev.InputError, match=message):
        functional._call("PickRows", [BOXES, FEED["flags"]], **PICKING | change)


def test_a_gradient_sees_attributes_and_outputs():
    torch = pytest.importorskip("torch")
    from onnx_bev.torch._binding.apply import apply
    from onnx_bev.torch._binding.library import differentiable

    @differentiable(PICK_ROWS, reads=["rows"])
    def backward(grad, x, flags, *, rows, columns, scales, take):
        place = rows[:, None], torch.tensor(columns)
        return {"x": torch.zeros_like(x).index_put(place, grad * torch.tensor(scales))}

    x = torch.ones(3, 4, requires_grad=True)
    y, _ = apply(PICK_ROWS, x, torch.tensor([1, 0, 1], dtype=torch.uint8), **PICKING)
    y.relu_().sum().backward()
    assert_same([x.grad], [np.float32([[0, 0, 0, 0], [0.123456789, 0, 0, 0.5], [0, 0, 0, 0]])])


def test_convert_stamps_the_least_opset():
    foreign, _ = test_pooling.pillars(2)
    del foreign.opset_import[1]
    assert our_opset(onnx_bev.convert(foreign)) == 1


@pytest.mark.parametrize("path", test_models.PATHS[::6], ids=lambda path: path.stem)
@pytest.mark.parametrize("route", ["reference", "newest opset"])
def test_released_files(path, route):
    test_models.test_gives_the_released_results(path, route)


@pytest.mark.parametrize("dynamo", [False, True])
def test_torch(dynamo):
    torch = pytest.importorskip("torch")
    from onnx_bev.torch._binding.apply import apply

    class Old(torch.nn.Module):
        def forward(self, boxes, flags, scores):
            counts = torch.tensor([5])
            nearest, _ = onnx_bev.torch.stack_knn(1, boxes[:, :3], boxes[:, :3], counts, counts)
            return onnx_bev.torch.nms3d(boxes[nearest[:, 0].long()], scores, 0.5)

    class New(Old):
        def forward(self, boxes, flags, scores):
            old_first = super().forward(boxes, flags, scores)
            boxes = boxes + 0 * old_first.sum()  # so that no exporter moves the new nodes in front
            y, rows = apply(PICK_ROWS, boxes, flags, **PICKING)
            joined = torch.stack([rows, y[:, 0].long()])  # needs one symbol for both
            keep = apply(ROTATED_BOX_NMS_2, boxes, scores, iou_threshold=0.5, most=2)
            return y, joined[0], keep, old_first

    def exported(network):
        file = io.BytesIO()
        program = torch.onnx.export(
            network.eval(), args, None if dynamo else file, input_names=list(FEED), dynamo=dynamo
        )
        return program.model_proto if dynamo else onnx.load_from_string(file.getvalue())

    args = tuple(map(torch.from_numpy, FEED.values()))
    assert_same([result.numpy() for result in New()(*args)[:3]], EXPECTED)
    torch.export.export(New(), args)
    assert our_opset(exported(Old())) == 2
    proto = exported(New())
    assert our_opset(proto) == NEXT
    onnx_bev.check_model(proto)
    assert_same(onnx_bev.InferenceSession(proto).run(None, FEED)[:3], EXPECTED)
