"""What changes in MMDetection3D's functions while a detector is exported; see `patches`."""

from __future__ import annotations

import contextlib
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from onnx_bev.torch._adapt.patches import Branch, Expression, Function, Patch
from onnx_bev.torch._detectors.sampling import repeated_to_fill
from onnx_bev.torch._functions.nms import best_first
from onnx_bev.torch._projects.mmdetection3d import nms

_PARTS = 8
"""A trace cannot loop over a count that varies, so it is the number of parts that is fixed."""


def for_one_frame(encode: Function) -> Function:
    """A middle encoder's `forward`, with a batch size of 1 whatever it is given."""

    def encode_one(
        encoder: Any,
        features: Tensor,
        coors: Tensor,
        batch_size: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        return encode(encoder, features, coors, 1, *args, **kwargs)

    return encode_one


def with_a_proposal(predict: Function) -> Function:
    """A second stage's `predict`, which for no proposals gets a made-up one and gives no boxes."""

    def predict_padded(head: Any, features: Any, proposals: Any, *args: Any, **kwargs: Any) -> Any:
        (given,) = proposals
        boxes = given.bboxes_3d
        is_real = torch.ones_like(given.scores_3d[:1], dtype=torch.int64).sum()

        def never_empty(rows: Tensor) -> Tensor:
            return torch.cat([rows, rows.new_ones((1, *rows.shape[1:]))[is_real:]])

        fields = {name: never_empty(rows) for name, rows in given.items() if rows is not boxes}
        padded = type(given)(bboxes_3d=boxes.new_box(never_empty(boxes.tensor)), **fields)
        (found,) = predict(head, features, [padded], *args, **kwargs)
        return [found[: found.scores_3d.shape[0] * is_real]]

    return predict_padded


def _in_parts(layer: Function) -> Function:
    """Calls `layer` on a few rows of its batch at a time."""

    def call_in_parts(*batches: Tensor) -> tuple[Tensor, ...]:
        count = batches[0].shape[0]
        size = (count + _PARTS - 1) // _PARTS
        # The last row is repeated to fill the parts, so that none is empty.
        rows = torch.arange(_PARTS * size).clamp(max=count - 1).reshape(_PARTS, size)
        results = [layer(*(batch[rows[part]] for batch in batches)) for part in range(_PARTS)]
        return tuple(torch.cat(parts)[:count] for parts in zip(*results, strict=True))

    return call_in_parts


def grouping_in_parts(refine: Function) -> Function:
    """PointRCNN's second stage, whose set abstraction takes an eighth of the proposals at once."""

    def refine_in_parts(head: Any, pooled: Tensor) -> Any:
        with contextlib.ExitStack() as stack:
            for layer in head.SA_modules:
                if layer.num_point is not None:  # or else it makes just one group
                    stack.enter_context(
                        mock.patch.object(layer, "forward", _in_parts(layer.forward))
                    )
            return refine(head, pooled)

    return refine_in_parts


_HEADS, _ENCODERS = "mmdet3d.models.dense_heads", "mmdet3d.models.middle_encoders"
_NMS, _ROIS = "mmdet3d.models.layers.box3d_nms", "mmdet3d.models.roi_heads"
_REFINERS, _POOLS = f"{_ROIS}.bbox_heads", f"{_ROIS}.roi_extractors"
# Correcting the yaw of no boxes changes nothing.
_CORRECTING_THE_YAW = Branch("bboxes.shape[0] > 0", taken=True)
# NMS of no boxes keeps none, and adding those to a list changes nothing.
_NMS_OF_EACH_CLASS = (
    Branch("class_scores_keep.int().sum() > 0", taken=True),
    Branch("cur_selected.shape[0] == 0", taken=False, skipping="61d55e7f"),
)

PATCHES = [
    # Each detector reads its batch size from the last voxel, as in `coors[-1, 0] + 1`, which
    # hides the canvas's shape. A file takes one frame.
    Patch(f"{_ENCODERS}.pillar_scatter:PointPillarsScatter.forward", wrap=for_one_frame),
    Patch(f"{_ENCODERS}.sparse_encoder:SparseEncoder.forward", wrap=for_one_frame),
    Patch(f"{_ENCODERS}.sparse_encoder:SparseEncoderSASSD.forward", wrap=for_one_frame),
    Patch(f"{_ENCODERS}.sparse_unet:SparseUNet.forward", wrap=for_one_frame),
    Patch(
        f"{_POOLS}.single_roiaware_extractor:Single3DRoIAwareExtractor.forward",
        Expression("int(batch_inds.max()) + 1", "1"),
    ),
    # With fewer points than keypoints, upstream repeats its picks. Here every frame takes that
    # step, which changes nothing if there are enough.
    Patch(
        f"{_ENCODERS}.voxel_set_abstraction:VoxelSetAbstraction.sample_key_points",
        Branch("num_points < self.num_keypoints", taken=False, skipping="16a778ab"),
        Expression(
            "points_to_sample[cur_pt_idxs]",
            "points_to_sample[repeated_to_fill(cur_pt_idxs, num_points)]",
            using=repeated_to_fill,
        ),
    ),
    # Upstream gives an empty list of boxes its columns. In a trace it has them already.
    *(
        Patch(
            f"mmdet3d.structures.bbox_3d.{boxes}.__init__",
            Branch("tensor.numel() == 0", taken=False, skipping="8d941173"),
        )
        for boxes in ("base_box3d:BaseInstance3DBoxes", "cam_box3d:CameraInstance3DBoxes")
    ),
    # A class with no boxes adds none. Sorting and cutting fewer than `max_num` boxes changes only
    # their order.
    Patch(
        f"{_NMS}:box3d_multiclass_nms",
        Branch("not cls_inds.any()", taken=False, skipping="61d55e7f"),
        Branch("bboxes.shape[0] > max_num", taken=True),
        Expression(
            "scores.sort(descending=True)", "None, best_first(scores, max_num)", using=best_first
        ),
    ),
    # These two are greedy NMS as loops in Python, over `order` and `score_sorted`. Ours keep the
    # same boxes, and take a tensor where `circle_nms` takes an array.
    Patch(f"{_NMS}:circle_nms", replace=nms.by_centres, replacing="65380598"),
    Patch(f"{_NMS}:aligned_3d_nms", replace=nms.by_upright_boxes, replacing="91a98211"),
    Patch(
        f"{_HEADS}.centerpoint_head:CenterHead.predict_by_feat",
        Expression("boxes.detach().cpu().numpy()", "boxes"),
    ),
    Patch(
        f"{_HEADS}.base_3d_dense_head:Base3DDenseHead._predict_by_feat_single", _CORRECTING_THE_YAW
    ),
    Patch(f"{_HEADS}.shape_aware_head:ShapeAwareHead._predict_by_feat_single", _CORRECTING_THE_YAW),
    # The scores are a vector, which upstream squeezes only if it has one element. Filtering and
    # suppressing no boxes gives none, as the other sides of the two branches do.
    Patch(
        f"{_HEADS}.centerpoint_head:CenterHead.get_task_detections",
        Expression("cls_preds.squeeze(-1)", "cls_preds.flatten()", times=2),
        Branch("top_scores.shape[0] != 0", taken=True, skipping="f2d701e2"),
        Branch("selected_boxes.shape[0] != 0", taken=True, skipping="abb7b34e"),
    ),
    # The same mask as a copy. Its `&=` then need not be written back, which would hide the score's
    # threshold from the pass that computes only the boxes that pass it.
    Patch(
        "mmdet3d.models.task_modules.coders.centerpoint_bbox_coders:CenterPointBBoxCoder.decode",
        Expression("mask[i, :]", "mask[i, :].clone()"),
    ),
    # Keeping no proposals gives none. NMS has put them in order of their scores, so sorting them
    # again changes nothing, and neither does cutting fewer than `nms_post`.
    Patch(
        f"{_HEADS}.parta2_rpn_head:PartA2RPNHead.class_agnostic_nms",
        Branch("len(selected) > 0", taken=True),
        Branch("bboxes.shape[0] > cfg.nms_post", taken=True),
        Expression("scores.sort(descending=True)", "None, torch.arange(scores.shape[0])"),
    ),
    # NMS of no proposals keeps none, and its result has just been cut to `nms_post`.
    Patch(
        f"{_HEADS}.point_rpn_head:PointRPNHead.class_agnostic_nms",
        Branch("bbox.tensor.shape[0] > 0", taken=True, skipping="2eab8d11"),
        Branch("bbox_selected.shape[0] > nms_cfg.nms_post", taken=False, skipping="599b35e1"),
    ),
    # Cutting a shorter list to `max_output_num` changes nothing.
    Patch(
        f"{_HEADS}.ssd_3d_head:SSD3DHead.multiclass_nms_single",
        Branch("nms_keep.shape[0] > self.test_cfg.max_output_num", taken=True),
    ),
    # These fail if the first stage gives no proposal.
    *(
        Patch(f"{_ROIS}.{head}.predict", wrap=with_a_proposal, for_few_points=True)
        for head in (
            "part_aggregation_roi_head:PartAggregationROIHead",
            "point_rcnn_roi_head:PointRCNNRoIHead",
            "pv_rcnn_roi_head:PVRCNNRoiHead",
        )
    ),
    Patch(f"{_REFINERS}.parta2_bbox_head:PartA2BboxHead.multi_class_nms", *_NMS_OF_EACH_CLASS),
    Patch(
        f"{_REFINERS}.point_rcnn_bbox_head:PointRCNNBboxHead.multi_class_nms", *_NMS_OF_EACH_CLASS
    ),
    # NMS of no boxes keeps none, which is the result of skipping it.
    Patch(
        f"{_REFINERS}.pv_rcnn_bbox_head:PVRCNNBBoxHead.class_agnostic_nms",
        Branch("obj_scores.shape[0] > 0", taken=True),
    ),
    # Grouping the points of all 512 proposals at once takes over 3 GB.
    Patch(f"{_REFINERS}.point_rcnn_bbox_head:PointRCNNBboxHead.forward", wrap=grouping_in_parts),
]
