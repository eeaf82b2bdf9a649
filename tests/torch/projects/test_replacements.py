"""What each function that `stand_in` puts into OpenPCDet and MMCV computes."""

import pytest

torch = pytest.importorskip("torch")

from onnx_bev.torch._projects.mmcv import operators as mmcv  # noqa: E402
from onnx_bev.torch._projects.openpcdet import operators as pcdet  # noqa: E402

STACK = pcdet.REPLACEMENTS["pcdet.ops.pointnet2.pointnet2_stack.pointnet2_utils"]
BATCH = pcdet.REPLACEMENTS["pcdet.ops.pointnet2.pointnet2_batch.pointnet2_utils"]
LINE = torch.tensor([[x, 0.0, 0] for x in (0, 1, 5, 0, 2, 9)])


@pytest.mark.parametrize(
    ("threshold", "most", "kept"),
    [(0.5, None, [1, 3, 2]), (0.95, None, [1, 0, 3, 2]), (0.5, 3, [1, 3])],
)
def test_openpcdets_nms(threshold, most, kept):
    nms_gpu = pcdet.REPLACEMENTS["pcdet.ops.iou3d_nms.iou3d_nms_utils"]["nms_gpu"]
    boxes = torch.tensor([[x, 0, 0, 2, 2, 2, 0] for x in (0, 0.1, 9, 20)])
    keep, nothing = nms_gpu(boxes, torch.tensor([0.8, 0.9, 0.1, 0.5]), threshold, pre_maxsize=most)
    assert (keep.tolist(), nothing) == (kept, None)


def test_openpcdets_batched_ball_query():
    assert BATCH["BallQuery"](1.5, 3, LINE[None], LINE[None, 4:]).tolist() == [
        [[1, 4, 1], [5, 5, 5]]
    ]


def test_openpcdets_stacked_grouping_and_interpolation():
    counts, ones = torch.tensor([3, 3]), torch.tensor([1, 1])
    idx = torch.tensor([[2, 1], [2, 1]], dtype=torch.int32)
    assert STACK["GroupingOperation"](LINE, counts, idx, ones)[:, 0].tolist() == [[5, 1], [9, 2]]
    distances, idx = STACK["ThreeNN"](LINE[[0, 5]], ones, LINE, counts)
    assert distances.tolist() == [[0, 1, 5], [0, 7, 9]]
    weight = torch.tensor([[100.0, 10, 1]] * 2)
    assert STACK["ThreeInterpolate"](LINE, idx, weight)[:, 0].tolist() == [15, 920]


def test_mmcvs_extension_fills_its_buffers():
    voxels, cells = torch.zeros(9, 2, 3), torch.zeros(9, 3, dtype=torch.int32)
    counts, found = torch.zeros(9, dtype=torch.int32), torch.zeros((), dtype=torch.int64)
    grid = torch.tensor([4.0, 1, 1]), torch.tensor([0.0, 0, 0, 8, 1, 1])
    forward = mmcv.EXTENSIONS["mmcv._ext"]["hard_voxelize_forward"]
    forward(LINE, *grid, voxels, cells, counts, found, max_points=2, max_voxels=9, NDim=3)
    assert (found.item(), counts[:3].tolist(), cells[1].tolist()) == (2, [2, 1, 0], [0, 0, 1])
    assert voxels[:2, :, 0].tolist() == [[0, 1], [5, 0]]


def test_mmcvs_attention_finds_where_each_level_starts():
    attend = mmcv.REPLACEMENTS["mmcv.ops.multi_scale_deform_attn"][
        "multi_scale_deformable_attn_pytorch"
    ]
    value = torch.tensor([1.0, 1, 70]).reshape(1, 3, 1, 1)
    middles, weights = torch.full((1, 1, 1, 2, 1, 2), 0.5), torch.ones(1, 1, 1, 2, 1)
    assert attend(value, [[1, 2], [1, 1]], middles, weights).item() == 71
