"""Every route, for the trial's operators. pytest runs this in a copy of the package that has them."""

import io

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_bev
from onnx_bev import functional
from onnx_bev._ops.registry import PICK_ROWS, ROTATED_BOX_NMS_2
from tests import test_convert, test_released_models
from tests.support import assert_same, parse, stock

BOXES = np.float32([[x, 0, 0, 1, 1, 1, 0] for x in (0, 0, 5, 9, 20)])
FEED = {"boxes": BOXES, "flags": np.uint8([1, 1, 1, 1, 0]), "scores": np.float32([1, 2, 3, 4, 5])}
EXPECTED = [BOXES[:4, [3, 0]], np.arange(4), np.array([4, 3])]
BODY = """g (float[N, 7] boxes, uint8[N] flags, float[N] scores) => (y, rows, keep) {
    [pick] y, rows = onnx_bev.PickRows <columns = [3, 0]> (boxes, flags)
    [nms] keep = onnx_bev.RotatedBoxNms <iou_threshold = 0.5, most = 2> (boxes, scores) }"""


def model(opset=2):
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


def test_opset_1_has_neither():
    with pytest.raises(onnx_bev.ModelError, match=r"(?s)'pick'.*import opset 2.*'nms'.*'most'"):
        onnx_bev.check_model(model(opset=1))


@pytest.mark.parametrize("infer", [onnx.shape_inference.infer_shapes, onnx_bev.infer_shapes])
def test_outputs_share_their_symbol(infer):
    y, rows, keep = (value.type.tensor_type.shape.dim for value in infer(model()).graph.output)
    assert y[0].dim_param == rows[0].dim_param != keep[0].dim_param
    assert y[0].dim_param and y[1].dim_value == 2


def test_on_arrays():
    picked = functional._call(PICK_ROWS, [BOXES, FEED["flags"]], columns=np.array([3, 0]))
    keep = functional._call(ROTATED_BOX_NMS_2, [BOXES, FEED["scores"]], iou_threshold=0.5, most=2)
    assert_same([*picked, keep], EXPECTED)
    assert functional.nms3d(BOXES, FEED["scores"], 0.5).tolist() == [4, 3, 2, 1]
    with pytest.raises(onnx_bev.InputError, match=r"'columns' is \[-1\]"):
        functional._call(PICK_ROWS, [BOXES, FEED["flags"]], columns=[-1])


def test_convert_stamps_the_least_opset():
    foreign, _ = test_convert.pillars(2)
    del foreign.opset_import[1]
    assert our_opset(onnx_bev.convert(foreign)) == 1


@pytest.mark.parametrize("path", test_released_models.PATHS[::6], ids=lambda path: path.stem)
@pytest.mark.parametrize("route", ["reference", "newest opset"])
def test_released_files(path, route):
    test_released_models.test_gives_the_released_results(path, route)


@pytest.mark.parametrize("dynamo", [False, True])
def test_torch(dynamo):
    torch = pytest.importorskip("torch")
    from onnx_bev.torch._apply import apply

    class Old(torch.nn.Module):
        def forward(self, boxes, flags, scores):
            return onnx_bev.torch.nms3d(boxes, scores, 0.5)

    class New(Old):
        def forward(self, boxes, flags, scores):
            old_first = super().forward(boxes, flags, scores)
            y, rows = apply(PICK_ROWS, boxes, flags, columns=(3, 0))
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
    assert our_opset(exported(Old())) == 1
    proto = exported(New())
    assert our_opset(proto) == 2
    onnx_bev.check_model(proto)
    assert_same(onnx_bev.InferenceSession(proto).run(None, FEED)[:3], EXPECTED)
