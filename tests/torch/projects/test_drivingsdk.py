"""DrivingSDK's functions against slow loops. None of these tests changes how modules import."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import onnx_bev
import onnx_bev.torch as bev
from onnx_bev.torch._projects.drivingsdk.names import PROVIDED
from tests.support import assert_same

mx = SimpleNamespace(**PROVIDED)
SIZE, RANGE = [0.5, 0.25, 0.4], [0, 0, 0, 2, 1, 0.8]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def cell_of(point):
    cell = [math.floor(value / size) for value, size in zip(point.tolist(), SIZE, strict=False)]
    return cell if all(0 <= at < end for at, end in zip(cell, [4, 4, 2], strict=True)) else None


@pytest.mark.parametrize(("layout", "step"), [((), 1), ((True, "ZYX"), -1)])
def test_hard_voxels_come_after_their_number_and_are_xyz_by_default(layout, step):
    points, members = torch.rand(60, 4) * 1.3 - 0.1, {}
    for point in points:
        if cell := cell_of(point):
            members.setdefault(tuple(cell), []).append(point)
    count, voxels, cells, counts = mx.voxelization(points, SIZE, RANGE, 2, 7, *layout)
    assert count == 7 < len(members)
    for slot, (cell, inside) in enumerate(list(members.items())[:7]):
        assert cells[slot].tolist() == list(cell)[::step]
        assert_close(voxels[slot, : counts[slot]], torch.stack(inside[:2]))


def test_the_voxel_layer_has_one_limit_for_training_and_one_for_testing():
    layer, points = mx.Voxelization(SIZE, RANGE, 2, (3, 5)), torch.rand(60, 3)
    assert (layer(points)[0], layer.eval()(points)[0]) == (3, 5)


def test_dynamic_cells_are_zyx_and_half_a_cell_rounds_to_even():
    points = torch.rand(60, 3) * 1.3 - 0.1
    expected = [(cell_of(point) or [-1] * 3)[::-1] for point in points]
    assert mx.voxelization(points, SIZE, RANGE).tolist() == expected
    in_the_half, grid = torch.tensor([[0.5, 0.5, 2.2]]), ([1, 1, 1], [0, 0, 0, 1, 1, 2.5])
    assert mx.voxelization(in_the_half, *grid).tolist() == [[-1, -1, -1]]
    assert mx.voxelization(in_the_half, *grid, 1, 1)[2].tolist() == [[0, 0, 2]]


def test_voxel_pooling_sums_over_heights_and_has_a_gradient():
    cells, features = torch.randint(-1, 5, (2, 3, 30, 3)), torch.rand(2, 3, 30, 5).requires_grad_()
    expected = torch.zeros(2, 5, 3, 4)
    for frame, camera, point in itertools.product(range(2), range(3), range(30)):
        x, y, z = cells[frame, camera, point].tolist()
        if 0 <= x < 4 and 0 <= y < 3 and 0 <= z < 2:
            expected[frame, :, y, x] += features[frame, camera, point]
    result = mx.npu_voxel_pooling_train(cells.int(), features, torch.tensor([4, 3, 2]))
    assert_close(result, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), features) for y in (result, expected)))


def test_z_is_a_boxs_middle_only_in_points_in_box():
    boxes = torch.tensor([[[0.0, 0, 0, 4, 2, 2, 0], [0, 0, 0, 9, 1, 8, math.pi / 4]]])
    points = torch.tensor([[[0, 0, -0.5], [0, 0, 1.5], [2, 0, 0.5], [3, 3, 1], [3, -3, 1]]])
    assert mx.points_in_box(boxes, points).tolist() == [[0, 1, 0, 1, -1]]
    inside = [[0, 0], [1, 1], [0, 0], [0, 1], [0, 0]]  # nor is a side inside here
    assert mx.points_in_boxes_all(boxes, points).tolist() == [inside]


def test_roi_pooling_measures_from_the_bottom():
    boxes = torch.tensor([[0.0, 0, 0, 2, 2, 2, 0], [9, 9, 9, 1, 1, 1, 0]])
    points = torch.tensor([[0, 0, -0.5], [0, 0, 0.5], [0, 0, 1.5], [0, 0, 1.6]])
    features = torch.tensor([[1.0], [2], [3], [5]])
    for mode, top in enumerate([5, 4]):
        pooled = mx.roiaware_pool3d(boxes, points, features, (1, 1, 2), 9, mode)
        assert pooled.flatten().tolist() == [2, top, 0, 0]
    pooled, is_empty = mx.RoIPointPool3d(4)(points[None], features[None], boxes[None])
    assert pooled[0, :, :, 3].tolist() == [[2, 3, 5, 2], [0] * 4] and is_empty.tolist() == [[0, 1]]


def shared_area(first, second):
    """By counting the points of a fine grid. A rectangle turns from x towards y."""
    x, y = np.meshgrid(*[np.arange(-3, 5, 0.02)] * 2)

    def inside(middle_x, middle_y, width, height, angle):
        along = (x - middle_x) * math.cos(angle) + (y - middle_y) * math.sin(angle)
        across = (y - middle_y) * math.cos(angle) - (x - middle_x) * math.sin(angle)
        return (abs(along) < width / 2) & (abs(across) < height / 2)

    return (inside(*first.tolist()) & inside(*second.tolist())).sum() * 0.02**2


def test_each_overlap_has_its_own_format_of_boxes():
    a, b = (torch.rand(n, 5) * 2 + torch.tensor([0, 0, 1, 1, -1]) for n in (2, 3))
    areas = torch.tensor([[shared_area(first, second) for second in b] for first in a]).float()
    of_a, of_b = (a[:, 2] * a[:, 3])[:, None], b[:, 2] * b[:, 3]
    iou = areas / (of_a + of_b - areas)

    def by_corners(x, turn):
        return torch.cat([x[:, :2] - x[:, 2:4] / 2, x[:, :2] + x[:, 2:4] / 2, x[:, 4:] * turn], 1)

    solid = [x[:, [0, 1, 0, 2, 3, 2, 4]] for x in (a, b)]
    degrees = [(x * torch.tensor([1, 1, 1, 1, 180 / math.pi]))[None] for x in (a, b)]
    corners_in_degrees = [by_corners(x, 180 / math.pi)[None] for x in (a, b)]
    for result, expected in [
        (mx.boxes_overlap_bev(*solid), areas),
        (mx.boxes_overlap_bev(by_corners(a, -1), by_corners(b, -1)), areas),
        (mx.boxes_iou_bev(*solid), iou),
        (mx.box_iou_rotated(boxes_a=a, boxes_b=b), iou),
        (mx.npu_rotated_iou(*degrees, False, 0, True, 1e-5, 1e-5)[0], iou),
        (mx.npu_rotated_iou(*degrees, mode=1)[0], areas / of_a),
        (mx.npu_rotated_iou(degrees[0], degrees[1][:, :2], is_cross=False)[0], iou.diag()),
        (mx.npu_rotated_overlaps(*corners_in_degrees, True)[0], areas),
    ]:
        assert_close(result, expected, rtol=0.01, atol=0.01)


def test_normal_nms_ignores_the_yaw():
    crossed = torch.tensor([[0, 0, 0, 9, 1, 1, 0], [0, 0, 0, 9, 1, 1, math.pi / 2]])
    scores = torch.tensor([0.1, 0.9])
    assert mx.nms3d(crossed, scores, 0.5).tolist() == [1, 0]
    assert mx.nms3d_normal(crossed, scores, 0.5).tolist() == [1]


def test_a_heads_targets():
    box = torch.tensor([[2.5, 1.25, 0.5, 1, 1, 1, 0, 7, 8]])
    heatmap, anno_box, ind, mask = mx.npu_assign_target_of_single_head(
        box, torch.tensor([2]).int(), 2, 1, 0.1, 1, [1, 1], [0, 0], [5, 3], max_objs=2
    )
    assert heatmap.shape == (2, 3, 5) and (heatmap == 1).nonzero().tolist() == [[1, 1, 2]]
    assert anno_box[0].tolist() == [0.5, 0.25, 0.5, 0, 0, 0, 0, 1, 7, 8]
    assert (ind.tolist(), mask.tolist()) == ([7, 0], [1, 0])


@pytest.mark.parametrize(("index_shape", "dim"), [((6,), 0), ((6, 4), 0), ((6, 4), 1)])
@pytest.mark.parametrize("has_out", [False, True])
def test_scatter_add_and_mean(index_shape, dim, has_out):
    src, index = torch.rand(6, 4, 2), torch.randint(5, index_shape).int()
    shape = [6, 4, 2]
    shape[dim] = 7 if has_out else int(index.max()) + 1
    start = torch.rand(shape) * has_out
    sums, counts = start.clone(), torch.zeros(shape)
    for element in itertools.product(range(6), range(4), range(2)):
        place = list(element)
        place[dim] = index[element[: len(index_shape)]]
        sums[tuple(place)] += src[element]
        counts[tuple(place)] += 1
    for function, expected in ((mx.scatter_add, sums), (mx.scatter_mean, sums / counts.clamp(1))):
        out = start.clone() if has_out else None
        assert_close(function(src, index, out, dim), expected)
        assert out is None or torch.allclose(out, expected)


def test_scatter_max_marks_a_place_that_no_row_reaches():
    updates = torch.tensor([[-1.0, 2], [-3, 2], [4, -5]], requires_grad=True)
    index = torch.tensor([2, 2, 0]).int()
    maxima, rows = mx.scatter_max(updates, index)
    assert maxima.tolist() == [[4, -5], [0, 0], [-1, 2]]
    assert rows.tolist() == [[2, 2], [3, 3], [0, 0]] and rows.dtype == torch.int32
    assert torch.autograd.grad(maxima.sum(), updates)[0].tolist() == [[1, 1], [0, 0], [1, 1]]
    maxima, rows = mx.scatter_max(updates, index, torch.ones(3, 2))
    assert maxima.tolist() == [[4, 1], [1, 1], [1, 2]] and rows.tolist() == [[2, 3], [3, 3], [3, 0]]


def test_unique_voxel():
    count, *results = mx.unique_voxel(torch.tensor([7, 3, 7, 9, 3]).int())
    assert count == 3 and {result.dtype for result in results} == {torch.int32}
    assert [x.tolist() for x in results] == [[3, 7, 9], [0, 2, 4], [1, 4, 0, 2, 3], [1, 0, 3]]


def test_the_plain_functions():
    x, y, bias = torch.randn(2, 3, 4, 4), torch.randn(2, 3, 4, 4), torch.randn(3)
    shifted, grid = x + bias[:, None, None], torch.rand(2, 1, 2, 2, 3)
    assert_close(mx.hypot(x, y[0]), torch.hypot(x, y[0]))
    assert_close(mx.npu_add_relu(x, y), (x + y).clamp(min=0))
    assert_close(mx.npu_fused_bias_leaky_relu(x, bias), shifted.maximum(shifted / 5) * 2**0.5)
    assert_close(mx.npu_batch_matmul(x[:, :1], y[..., :1]), x[:, :1] @ y[..., :1])
    assert_close(mx.npu_max_pool2d(x, 3, 2, 1)[..., 0, 1], x[..., :2, 1:].amax((2, 3)))
    assert_close(mx.npu_index_select(x, 1, torch.tensor([2, 0]).int()), x[:, [2, 0]])
    assert mx.npu_unique(torch.tensor([[3, 1], [3, 2]])).tolist() == [1, 2, 3]
    flat = functional.grid_sample(x, grid[:, 0, ..., :2], align_corners=False)
    assert_close(mx.grid_sampler2d_v2(x, grid[:, 0, ..., :2]), flat)
    solid = functional.grid_sample(x[:, None], grid, align_corners=True)
    assert_close(mx.grid_sampler3d_v1(x[:, None], grid), solid)
    weight, offset = torch.randn(2, 3, 3, 3), torch.zeros(2, 18, 4, 4)
    result = mx.deform_conv2d(x, offset, weight, padding=1, deformable_groups=1)
    assert_close(result, functional.conv2d(x, weight, padding=1), rtol=1e-4, atol=1e-4)
    mask, ignored = torch.full((2, 9, 4, 4), 0.5), torch.ones(2)
    halved = mx.modulated_deform_conv2d(x, offset, mask, weight, ignored, padding=1)
    assert_close(halved, result / 2)


def sparse_input(count, channels=3):
    cells = torch.stack(torch.unravel_index(torch.randperm(128)[:count], (2, 4, 4, 4)), 1).int()
    return torch.randn(count, channels), cells


def at_cells(dense, tensor):
    return dense.movedim(1, -1)[tensor.indices.long().unbind(1)]


@pytest.mark.parametrize("kernel", [1, 3])
def test_sparse_weights_are_kernel_then_inputs_then_outputs(kernel):
    """With three channels and a kernel of 3, every layout has the same shape."""
    x = mx.SparseConvTensor(*sparse_input(20), [4, 4, 4], 2)
    weight, bias, padding = torch.randn(*[kernel] * 3, 3, 3), torch.randn(3), kernel // 2
    layers = [
        mx.SubMConv3d(3, 3, kernel),
        mx.SparseConv3d(3, 3, kernel, 2, padding, indice_key="down"),
        mx.SparseInverseConv3d(3, 3, kernel, 2, padding, indice_key="down"),
    ]
    for layer in layers:
        layer.load_state_dict({"weight": weight, "bias": bias})
        assert torch.equal(layer.state_dict()["weight"], weight)
    same, down = layers[0](x), layers[1](x)
    up = layers[2](down)
    filters = weight.permute(4, 3, 0, 1, 2)
    for result, dense in [
        (same, functional.conv3d(x.dense(), filters, bias, 1, padding)),
        (down, functional.conv3d(x.dense(), filters, bias, 2, padding)),
        (
            up,
            functional.conv_transpose3d(down.dense(), filters.transpose(0, 1), bias, 2, padding, 1),
        ),
    ]:
        assert_close(result.features, at_cells(dense, result), rtol=1e-4, atol=1e-4)
    assert torch.equal(up.indices, x.indices) and up.sparity == 20 / 128


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mx.voxelization(x, SIZE, RANGE, 1, 1, True, "YXZ"), "'layout' is 'YXZ'"),
        (lambda x: mx.voxelization(x, [0, 1, 1], RANGE), "voxel_size"),
        (lambda x: mx.roiaware_pool3d(x, x, x, 1, 2, "max"), "'mode' is 'max'"),
        (lambda x: mx.npu_rotated_iou(x, x), r"'boxes' has shape \[2, 3\]"),
        (lambda x: mx.scatter_add(x, torch.tensor([0, 4]), None, 0, 4), "has 4, expected from 0"),
        (lambda x: mx.scatter_mean(x, torch.tensor([0])), r"'index' has shape \[1\]"),
        (lambda x: mx.scatter_max(x, torch.tensor([0, -1])), "has -1, expected at least 0"),
        (lambda x: mx.SubMConv3d(1, 1, 3, dilation=2), "'dilation' of SubMConv3d"),
        (lambda x: mx.default_patcher.add(x), "Patcher.add is not supported"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(onnx_bev.Error, match=message):
        call(torch.ones(2, 3))


class Everything(torch.nn.Module):
    """The functions that are made of several nodes."""

    def __init__(self):
        super().__init__()
        self.sparse = mx.SparseSequential(mx.SubMConv3d(4, 2, 3), torch.nn.ReLU(), mx.ToDense())

    def forward(self, points, boxes):
        count, voxels, cells, _ = mx.voxelization(points, SIZE, RANGE, 2, 99)
        sites = torch.cat([cells.new_zeros(count, 1), cells], 1)
        xyz, groups = points[None, :, :3], (points[:, 3] * 9).int()
        rectangles = boxes[None, :, [0, 1, 3, 4, 6]]
        return (
            self.sparse(mx.SparseConvTensor(voxels.sum(1), sites, [4, 4, 2], 1)),
            mx.voxelization(points, SIZE, RANGE),
            mx.npu_voxel_pooling_train((xyz * 5).int(), points[None], [4, 3, 2]),
            mx.points_in_box(boxes[None], xyz),
            mx.points_in_boxes_all(boxes[None], xyz),
            mx.nms3d_normal(boxes, boxes[:, 2], 0.1),
            mx.npu_rotated_iou(rectangles, rectangles[:, :2]),
            mx.scatter_mean(points, groups),
            *mx.scatter_max(points, groups),
            *mx.unique_voxel(groups)[1:],
            mx.hypot(points, mx.npu_add_relu(points, points)),
        )


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.slow
def test_they_export(dynamo, tmp_path):
    def example(points, boxes):
        return torch.rand(points, 4), torch.rand(boxes, 7)

    model, unseen = Everything().requires_grad_(False), example(90, 9)
    bev.export(model, [example(20, 3), example(30, 5)], tmp_path / "m.onnx", dynamo=dynamo)
    feed = {"points": unseen[0].numpy(), "boxes": unseen[1].numpy()}
    assert_same(onnx_bev.InferenceSession(tmp_path / "m.onnx").run(None, feed), model(*unseen))
