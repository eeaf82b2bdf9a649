"""The PyTorch functions that are built from several operators, and calls that upstream accepts."""

import io

import pytest

import onnx_bev
from tests.ops.support import boxes
from tests.ops.test_bev_pool_v3 import pooling
from tests.ops.test_multi_scale_deformable_attn import aggregation, attention
from tests.support import assert_same
from tests.torch.functions.test_functions import Wrapped, listed

torch = pytest.importorskip("torch")
bev = onnx_bev.torch
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
LINE = torch.tensor([[[0.0, 0, 0], [3, 0, 0], [1, 0, 0], [7, 0, 0]]])


def test_neighbours_have_mmcvs_layouts():
    assert bev.knn(2, LINE.transpose(1, 2), transposed=True).tolist() == [
        [[0, 1, 2, 3], [2, 2, 0, 1]]
    ]
    distances, idx = bev.three_nn(LINE[:, 1:2], LINE)
    assert (distances.tolist(), idx.tolist()) == ([[[0, 2, 3]]], [[[1, 2, 0]]])
    features = LINE.transpose(1, 2)[:, :1]
    assert bev.three_interpolate(features, idx, torch.tensor([[[1.0, 10, 100]]])).tolist() == [
        [[13]]
    ]
    assert bev.gather_points(features, torch.tensor([[3, 1]])).tolist() == [[[7, 3]]]


def test_nms_rotated_turns_from_x_towards_y():
    dets, scores = torch.tensor([[0, 0, 8, 1, 0.785], [2, 2, 1, 1, 0]]), torch.tensor([2.0, 1])
    assert bev.nms_rotated(dets, scores, 0.01)[1].tolist() == [0]
    kept, keep = bev.nms_rotated(dets, scores, 0.01, clockwise=False)
    assert keep.tolist() == [0, 1] and torch.equal(kept, torch.cat([dets, scores[:, None]], 1))


def test_multiclass_nms():
    all_boxes = torch.tensor([[x, 0, 0, 2, 2, 2, 0, 50 + x] for x in (0.0, 0.1, 9, 20)])
    scores = torch.tensor([[0.9, 0.2, 0], [0.8, 0.7, 0], [0.6, 0.1, 0], [0.5, 0.4, 0]])
    kept, best, labels = bev.multiclass_nms3d(
        all_boxes, scores, 0.5, score_threshold=0.3, pre_max=3, post_max=3
    )
    assert_same(
        [kept, best, labels],
        [all_boxes[:3], torch.tensor([0.9, 0.7, 0.6]), torch.tensor([0, 1, 0])],
    )
    assert [len(x) for x in bev.multiclass_nms3d(all_boxes, scores, 0.5, score_threshold=1)] == [
        0,
        0,
        0,
    ]


def test_aggregation_is_what_the_converter_makes_of_sparse4ds_node():
    from tests.passes.foreign.test_pooling import foreign

    inputs = dict(zip("abcde", listed(aggregation(5)), strict=True))
    session = onnx_bev.InferenceSession(
        foreign("custom", "DeformableAttentionAggrPlugin", inputs, {})
    )
    assert_same(
        listed(bev.deformable_aggregation(*map(torch.from_numpy, inputs.values()))),
        session.run(None, inputs),
    )


@pytest.mark.parametrize("channels", [3, 32, 44])
def test_attentions_gradient_kernel_agrees_with_the_formula(channels):
    value, shapes, starts, locations, weights = attention(9)
    value, locations = torch.randn(*value.shape[:3], channels), locations * 3 - 0.5
    locations[0, 0, 0] = torch.nan
    leaves = [x.requires_grad_() for x in (value, locations, weights)]
    loss = bev.multi_scale_deformable_attn(value, shapes, starts, locations, weights).square().sum()
    by_formula = torch.autograd.grad(loss, leaves, create_graph=True)
    assert by_formula[0].requires_grad
    assert_same(listed(torch.autograd.grad(loss, leaves)), listed(by_formula))


def test_calls_that_upstream_accepts():
    far_apart = boxes(2) + torch.tensor([[0.0], [99]])
    assert bev.nms3d(far_apart, torch.tensor([-torch.inf, 1]), 0.3).tolist() == [1, 0]
    depth, feat, *ranks = pooling(1)
    expected = bev.bev_pool_v3(depth, feat, *ranks, (2, 2, 2, 3, 99))
    assert expected.shape[1] == feat.shape[-1]
    floats, intervals = [x.float() for x in ranks], (torch.tensor([0]), torch.tensor([1]))
    assert torch.equal(bev.bev_pool_v2(depth, feat, *floats, (2, 2, 2, 3, 3), *intervals), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_results_keep_the_inputs_type(dtype):
    depth, feat, *ranks = pooling(4)
    results = [
        bev.bev_pool_v3(depth.to(dtype), feat.to(dtype), *ranks, (2, 2, 2, 3, 3)),
        bev.voxelization(LINE[0].to(dtype), [1] * 3, [0, 0, 0, 9, 9, 9])[0],
        bev.npu_gaussian(boxes(2).to(dtype), 1, 0.1, 2, 1, 1, 0, 0, 8, 8)[4],
        bev.three_nn(LINE.to(dtype), LINE.to(dtype))[0],
    ]
    assert {result.dtype for result in results} == {dtype}


def test_a_traced_grid_fails_on_another_batch_size():
    rank = torch.zeros(1, dtype=torch.int32)
    network = Wrapped(lambda x: bev.bev_pool_v3(x, x, rank, rank, rank, (x.shape[0], 1, 2, 2, 8)))
    file = io.BytesIO()
    torch.onnx.export(
        network, (torch.ones(2, 8),), file, dynamo=False, input_names=["x"], dynamic_axes={"x": [0]}
    )
    with pytest.raises(Exception, match="Reshape"):
        onnx_bev.InferenceSession(file.getvalue()).run(None, {"x": torch.ones(1, 8).numpy()})


def test_strict_capture_has_our_node():
    program = torch.export.export(
        Wrapped(bev.multi_scale_deformable_attn), attention(3), strict=True
    )
    nodes = torch.onnx.export(program, verbose=False).model_proto.graph.node
    assert "MultiScaleDeformableAttn" in [node.op_type for node in nodes]
