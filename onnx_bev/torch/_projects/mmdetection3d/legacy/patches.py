"""What changes in the old camera networks' functions while one is exported; see `patches`."""

from __future__ import annotations

from torch import Tensor

from onnx_bev.torch._adapt import torchvision
from onnx_bev.torch._adapt.patches import Branch, Expression, Patch
from onnx_bev.torch._detectors.cameras.patches import with_checked_positions
from onnx_bev.torch._projects.mmdetection3d import nms
from onnx_bev.torch._proof.edges import before_rounding

_SCORE_ALLOWANCE = 1e-3


def checked_scores(scores: Tensor) -> Tensor:
    return before_rounding("the cells' scores", scores, _SCORE_ALLOWANCE)


_LIFT, _GRID_HEADS = "*.necks.view_transformer:LSSViewTransformer", "*.bev_occ_head"
_CENTER_HEAD = "mmdet3d.models.dense_heads.centerpoint_head:CenterHead"
_SOFTMAX = "occ_pred.softmax(-1)"
_CHECKING_THE_SCORES = Expression(_SOFTMAX, f"checked_scores({_SOFTMAX})", using=checked_scores)

# FlashOCC has both names.
EDGES_OF_THE_LIFT = [
    Patch(f"{_LIFT}.{name}", wrap=with_checked_positions)
    for name in ("get_lidar_coor", "get_ego_coor")
]

EDGES_OF_THE_CLASSES = [
    # The same classes, as a tensor.
    *(
        Patch(
            f"{_GRID_HEADS}:{head}.get_occ",
            _CHECKING_THE_SCORES,
            Expression("occ_res.cpu().numpy().astype(np.uint8)", "occ_res"),
        )
        for head in ("BEVOCCHead2D", "BEVOCCHead2D_V2", "BEVOCCHead3D")
    ),
    Patch(f"{_GRID_HEADS}:BEVOCCHead2D_V2.get_occ_gpu", _CHECKING_THE_SCORES),
]

# Upstream gives an empty list of boxes its columns. In a trace it has them already.
_NO_BOXES = Patch(
    "mmdet3d.core.bbox.structures.base_box3d:BaseInstance3DBoxes.__init__",
    Branch("tensor.numel() == 0", taken=False, skipping="7ce3c715"),
)

FOR_BEVDET = [
    _NO_BOXES,
    # The scores are a vector, which `squeeze` leaves alone unless it has one element. Suppressing
    # no boxes gives none, as the other sides of the two branches do.
    Patch(
        f"{_CENTER_HEAD}.get_task_detections",
        Expression("cls_preds.squeeze(-1) if cls_preds.shape[0] > 1 else cls_preds", "cls_preds"),
        Branch("top_scores.shape[0] != 0", taken=True, skipping="f2d701e2"),
        Branch("selected_boxes.shape[0] != 0", taken=True, skipping="abb7b34e"),
    ),
    # As for later releases: a copy, so that the score's threshold stays plain to see in the graph.
    Patch(
        "mmdet3d.core.bbox.coders.centerpoint_bbox_coders:CenterPointBBoxCoder.decode",
        Expression("mask[i, :]", "mask[i, :].clone()"),
    ),
    # This is greedy NMS as a loop in Python. Ours keeps the same boxes, and takes a tensor.
    Patch(
        "mmdet3d.core.post_processing.box3d_nms:circle_nms",
        replace=nms.by_centres,
        replacing="65380598",
    ),
    Patch(f"{_CENTER_HEAD}.get_bboxes", Expression("boxes.detach().cpu().numpy()", "boxes")),
]

FOR_BEVFORMER = [
    _NO_BOXES,
    # Upstream makes tensors of lists of arrays. In a trace those are lists of tensors.
    Patch(
        "*.bevformer.modules.transformer:PerceptionTransformer.get_bev_features",
        Expression(
            "bev_queries.new_tensor([shift_x, shift_y])", "torch.stack([shift_x, shift_y]).float()"
        ),
        Expression(
            "bev_queries.new_tensor([each['can_bus'] for each in kwargs['img_metas']])",
            "torch.stack([each['can_bus'] for each in kwargs['img_metas']]).float()",
        ),
    ),
    # torchvision's own takes the angle as a Python number.
    Patch("*.bevformer.modules.transformer:rotate", wrap=lambda theirs: torchvision.rotate),
    # A mask has no NaN.
    Patch(
        "*.bevformer.modules.encoder:BEVFormerEncoder.point_sampling",
        Expression("torch.nan_to_num(bev_mask)", "bev_mask"),
    ),
]
