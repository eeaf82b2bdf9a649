"""What `stand_in` puts into OpenPCDet and MMCV for boxes."""

import itertools

import pytest

import onnx_bev
from tests.ops.test_points_in_box import scene
from tests.support import assert_same

torch = pytest.importorskip("torch")

from onnx_bev.torch._projects.mmcv import operators as mmcv  # noqa: E402
from onnx_bev.torch._projects.openpcdet import operators as pcdet  # noqa: E402

MMCV = {name: item for names in mmcv.REPLACEMENTS.values() for name, item in names.items()}
PCDET = {
    name: item
    for names in (*pcdet.REPLACEMENTS.values(), *pcdet.EXTENSIONS.values())
    for name, item in names.items()
}


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def assert_exports(function, examples, others, path, dynamo):
    """The file is right on `others` too, which the export does not see."""
    onnx_bev.torch.export(Calling(function), examples, path, dynamo=dynamo)
    session = onnx_bev.InferenceSession(path)
    for inputs in others:
        feed = {meta.name: x.numpy() for meta, x in zip(session.get_inputs(), inputs, strict=True)}
        assert_same(session.run(None, feed), function(*inputs))


def pcdets_mask(points, boxes):
    mask = points.new_zeros((boxes.shape[0], points.shape[0]), dtype=torch.int32)
    PCDET["points_in_boxes_cpu"](boxes, points, mask)
    return mask


def test_each_project_has_its_own_faces():
    box = torch.tensor([[[0.0, 0, 0, 4, 2, 2, 0]]])
    points = torch.tensor([[[2, 0, 0], [2.005, 0, 0], [2.02, 0, 0], [0, 0, -1], [0, 0, 2]]])
    assert MMCV["points_in_boxes_part"](points, box).tolist() == [[-1, -1, -1, -1, 0]]
    assert MMCV["points_in_boxes_cpu"](points, box).flatten().tolist() == [0, 0, 0, 0, 1]
    assert PCDET["points_in_boxes_gpu"](points, box).tolist() == [[0, -1, -1, 0, -1]]
    assert pcdets_mask(points[0], box[0]).tolist() == [[1, 1, 0, 1, 0]]


def test_the_mask_and_the_operator_agree_on_turned_faces():
    boxes = torch.rand(300, 1, 7) * 9
    yaw, half_length = boxes[..., 6], boxes[..., 3] / 2
    to_face = torch.stack([half_length * yaw.cos(), half_length * yaw.sin(), boxes[..., 5] / 2], 2)
    points = boxes[..., :3] + to_face + torch.randn(300, 20, 3) * 1e-7
    mask = MMCV["points_in_boxes_all"](points, boxes)[..., 0]
    assert 0.2 < mask.float().mean() < 0.8
    assert torch.equal(mask, MMCV["points_in_boxes_part"](points, boxes) + 1)


@pytest.mark.parametrize("dynamo", [False, True])
def test_points_in_boxes_export(dynamo, tmp_path):
    def function(points, boxes):
        first = PCDET["points_in_boxes_gpu"](points, boxes)
        return first, MMCV["points_in_boxes_all"](points, boxes), pcdets_mask(points[0], boxes[0])

    points, boxes = scene(30)
    others = [(points, boxes), (points[:, :0], boxes), (points, boxes[:, :0])]
    assert_exports(function, [scene(3), scene(8)], others, tmp_path / "m.onnx", dynamo)


def pcdets_overlaps(a, b):
    filled = a.new_zeros((a.shape[0], b.shape[0])), a.new_zeros((a.shape[0], b.shape[0]))
    PCDET["boxes_overlap_bev_gpu"](a, b, filled[0])
    PCDET["boxes_iou_bev_cpu"](a, b, filled[1])
    names = (
        "boxes_iou_bev",
        "boxes_iou3d_gpu",
        "boxes_aligned_iou3d_gpu",
        "paired_boxes_iou3d_gpu",
    )
    return *filled, *(PCDET[name](a, b) for name in names)


def test_openpcdets_overlaps():
    a, b = torch.tensor([[0.0, 0, 0, 4, 2, 2, 0]]), torch.tensor([[1.0, 0, 1, 4, 2, 1, 0]])
    expected = [[[6.0]], [[0.6]], [[0.6]], [[3 / 21]], [[3 / 21]], [3 / 21]]
    assert_same(pcdets_overlaps(a, b), [torch.tensor(values) for values in expected])
    assert MMCV["boxes_iou3d"](a * 0, b * 0).item() == 0


def test_overlaps_export(tmp_path):
    pairs = [tuple(scene(n)[1]) for n in (3, 8, 30, 1, 0)]
    assert_exports(pcdets_overlaps, pairs[:2], pairs[2:], tmp_path / "m.onnx", dynamo=False)


def pooled_one_by_one(boxes, points, features, grid, limit, reduce):
    """RoIAwarePool3d, for boxes whose z is their middle."""
    pooled = features.new_zeros(len(boxes), *grid, features.shape[1])
    for number, box in enumerate(boxes):
        offsets = points - box[:3]
        turned = torch.view_as_complex(offsets[:, :2].clone()) * torch.exp(-1j * box[6])
        shares = torch.stack([turned.real, turned.imag, offsets[:, 2]], 1) / box[3:6] + 0.5
        cells = (shares * torch.tensor(grid)).floor()
        for cell in itertools.product(*map(range, grid)):
            members = features[(cells == torch.tensor(cell)).all(1)][: limit - 1]
            if len(members):
                pooled[(number, *cell)] = reduce(members, 0)
    return pooled


def lowered_to_bottom(boxes):
    return boxes - torch.nn.functional.pad(boxes[..., 5:6] / 2, (2, 4))


@pytest.mark.parametrize("limit", [2, 3, 128])
@pytest.mark.parametrize(("mode", "reduce"), [("max", torch.amax), ("avg", torch.mean)])
def test_roiaware_pooling_and_its_gradient(limit, mode, reduce):
    points, boxes, grid = scene(200)[0][0], scene(6)[1][0], (3, 2, 2)
    features = torch.randn(len(points), 2, requires_grad=True)
    expected = pooled_one_by_one(boxes, points, features, grid, limit, reduce)
    weights, others = torch.randn_like(expected), (points, features, grid, limit)
    for pooled in (
        PCDET["RoIAwarePool3dFunction"](boxes, *others, mode),
        MMCV["RoIAwarePool3dFunction"](lowered_to_bottom(boxes), *others, int(mode == "avg")),
    ):
        torch.testing.assert_close(pooled, expected)
        grads = (torch.autograd.grad(x, features, weights, True) for x in (pooled, expected))
        torch.testing.assert_close(*grads)


def test_roiaware_pooling_in_a_box_of_zeros():
    pool, origin = PCDET["RoIAwarePool3dFunction"], torch.zeros(1, 3)
    pooled = pool(torch.zeros(1, 7), origin, -torch.ones(1, 1), 2, 9, "max")
    assert pooled.flatten().tolist() == [-1] + [0] * 7


def test_roipoint_pooling_repeats_cuts_and_flags():
    points = torch.tensor([[[x, 0.0, 0] for x in xs] for xs in ((5, 0, 1, 9), (0, 0.1, 0.2, 0.3))])
    features = torch.arange(1.0, 9).reshape(2, 4, 1)
    boxes = torch.tensor([[x, 0, 0, 1, 1, 1, 0] for x in (20, 0.5)]).expand(2, 2, 7)
    pooled, is_empty = PCDET["RoIPointPool3dFunction"](points, features, boxes, [0.2, 0, 0], 3)
    assert pooled[..., 3].tolist() == [[[0, 0, 0], [2, 3, 2]], [[0, 0, 0], [5, 6, 7]]]
    assert (pooled[0, 1, :, 0].tolist(), is_empty.tolist()) == ([0, 1, 0], [[1, 0], [1, 0]])
    pooled, is_empty = MMCV["RoIPointPool3dFunction"](points, features, boxes, 4)
    assert (pooled[1, 1, :, 3].tolist(), is_empty.tolist()) == ([6, 7, 8, 6], [[1, 1], [1, 0]])


@pytest.mark.parametrize(
    ("rows", "out_size", "message"),
    [(3, 2, "'pts_feature' has shape"), (4, (2, 0, 2), "'out_size' must"), (4, 2000, "exceeds")],
)
def test_bad_roi_pooling(rows, out_size, message):
    inputs = torch.ones(1, 7), torch.ones(4, 3), torch.ones(rows, 1)
    with pytest.raises(onnx_bev.InputError, match=message):
        MMCV["RoIAwarePool3dFunction"](*inputs, out_size, 9, 0)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.slow
def test_roi_pooling_exports(dynamo, tmp_path):
    def function(points, boxes):
        voxels = MMCV["RoIAwarePool3dFunction"](boxes[0], points[0], -points[0], (2, 1, 2), 3, 0)
        return voxels, *PCDET["RoIPointPool3dFunction"](points, -points, boxes, [1, 1, 1], 5)

    points, boxes = scene(30)
    others = [(points, boxes), (points + 99, boxes), (points[:, :0], boxes), (points, boxes[:, :0])]
    assert_exports(function, [scene(5), scene(8)], others, tmp_path / "m.onnx", dynamo)
