"""What changes in MMDetection3D while a detector is exported; see `replacing`."""

from __future__ import annotations

import contextlib
import copy
import inspect
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from onnx_bev.torch._detectors import suppressing
from onnx_bev.torch._detectors.replacing import (
    NO_LIMIT,
    Function,
    Piece,
    answering,
    for_any_number_of_rows,
    never,
    picking_in_a_circle,
)
from onnx_bev.torch._exporting.modes import Call
from onnx_bev.torch._nms import best_first

_PARTS = 8
"""A trace cannot loop over a count that varies, so it is the number of parts that is fixed."""


def for_one_frame(encode: Function) -> Function:
    """A detector reads its batch size from the last voxel, which hides the canvas's shape."""

    def replaced(
        encoder: Any,
        features: Tensor,
        coors: Tensor,
        batch_size: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        return encode(encoder, features, coors, 1, *args, **kwargs)

    return replaced


def always_keeping_the_best(nms: Function) -> Function:
    """`box3d_multiclass_nms` sorts and cuts its results only if there are too many."""

    def replaced(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        call = inspect.signature(nms).bind(*args, **kwargs)
        most, call.arguments["max_num"] = call.arguments["max_num"], NO_LIMIT
        results = for_any_number_of_rows(nms)(*call.args, **call.kwargs)
        best = best_first(results[1], most)
        return tuple(result[best] for result in results)

    return replaced


def always_cutting_the_proposals(nms: Function) -> Function:
    """So does PV-RCNN's first stage. Its NMS has put them in order."""

    def replaced(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(nms).bind(*args, **kwargs)
        settings = call.arguments["cfg"] = copy.deepcopy(call.arguments["cfg"])
        most, settings.nms_post = settings.nms_post, NO_LIMIT
        return for_any_number_of_rows(nms)(*call.args, **call.kwargs)[:most]

    return replaced


def with_a_proposal(predict: Function) -> Function:
    """A second stage fails with no proposals. So it then gets a made-up one, and gives no boxes."""

    def replaced(head: Any, features: Any, proposals: Any, *args: Any, **kwargs: Any) -> Any:
        (given,) = proposals
        boxes = given.bboxes_3d
        is_real = torch.ones_like(given.scores_3d[:1], dtype=torch.int64).sum()

        def never_empty(rows: Tensor) -> Tensor:
            return torch.cat([rows, rows.new_ones((1, *rows.shape[1:]))[is_real:]])

        fields = {name: never_empty(rows) for name, rows in given.items() if rows is not boxes}
        padded = type(given)(bboxes_3d=boxes.new_box(never_empty(boxes.tensor)), **fields)
        (found,) = predict(head, features, [padded], *args, **kwargs)
        return [found[: found.scores_3d.shape[0] * is_real]]

    return replaced


def _in_parts(layer: Function) -> Function:
    """Calls `layer` on a few rows of its batch at a time."""

    def replaced(*batches: Tensor) -> tuple[Tensor, ...]:
        count = batches[0].shape[0]
        size = (count + _PARTS - 1) // _PARTS
        # The last row is repeated to fill the parts, so that none is empty.
        rows = torch.arange(_PARTS * size).clamp(max=count - 1).reshape(_PARTS, size)
        results = [layer(*(batch[rows[part]] for batch in batches)) for part in range(_PARTS)]
        return tuple(torch.cat(parts)[:count] for parts in zip(*results, strict=True))

    return replaced


def grouping_in_parts(refine: Function) -> Function:
    """PointRCNN takes over 3 GB to group the points of its 512 proposals all at once."""

    def replaced(head: Any, pooled: Tensor) -> Any:
        with contextlib.ExitStack() as stack:
            for layer in head.SA_modules:
                if layer.num_point is not None:  # or else it makes just one group
                    stack.enter_context(
                        mock.patch.object(layer, "forward", _in_parts(layer.forward))
                    )
            return refine(head, pooled)

    return replaced


def always_cutting_the_kept(nms: Function) -> Function:
    """3DSSD's head cuts what `batched_nms` keeps only if that is too much."""

    def replaced(head: Any, *args: Any, **kwargs: Any) -> Any:
        most = head.test_cfg.max_output_num

        def is_too_much(call: Call) -> bool | None:
            return True if call.name.strip("_") == "gt" and call.args[1] is most else None

        return answering(is_too_much)(nms)(head, *args, **kwargs)

    return replaced


of_frame_zero = answering(lambda call: 0 if call.name == "max" and len(call.args) == 1 else None)
"""Part-A2's pooling counts the frames by the greatest frame number among the voxels."""

keeping_tensors = answering(lambda call: call.args[0] if call.name == "numpy" else None)
"""CenterPoint's head hands `circle_nms` a NumPy array, which the trace could not follow."""

_HEADS, _ENCODERS = "mmdet3d.models.dense_heads", "mmdet3d.models.middle_encoders"
_NMS = "mmdet3d.models.layers.box3d_nms"
_ROIS = "mmdet3d.models.roi_heads"
_REFINERS, _POOLS = f"{_ROIS}.bbox_heads", f"{_ROIS}.roi_extractors"

PIECES: dict[str, Piece] = {
    f"{_ENCODERS}.pillar_scatter:PointPillarsScatter.forward": for_one_frame,
    f"{_ENCODERS}.sparse_encoder:SparseEncoder.forward": for_one_frame,
    f"{_ENCODERS}.sparse_encoder:SparseEncoderSASSD.forward": for_one_frame,
    f"{_ENCODERS}.sparse_unet:SparseUNet.forward": for_one_frame,
    f"{_ENCODERS}.voxel_set_abstraction:VoxelSetAbstraction.sample_key_points": never("lt"),
    f"{_ENCODERS}.voxel_set_abstraction:furthest_point_sample": picking_in_a_circle,
    "mmdet3d.structures.bbox_3d.base_box3d:BaseInstance3DBoxes.__init__": for_any_number_of_rows,
    f"{_NMS}:box3d_multiclass_nms": always_keeping_the_best,
    f"{_NMS}:circle_nms": lambda original: suppressing.by_centres,
    f"{_NMS}:aligned_3d_nms": lambda original: suppressing.by_upright_boxes,
    # These two correct the yaw only "if there are boxes".
    f"{_HEADS}.base_3d_dense_head:Base3DDenseHead._predict_by_feat_single": for_any_number_of_rows,
    f"{_HEADS}.shape_aware_head:ShapeAwareHead._predict_by_feat_single": for_any_number_of_rows,
    f"{_HEADS}.centerpoint_head:CenterHead.get_task_detections": for_any_number_of_rows,
    f"{_HEADS}.centerpoint_head:CenterHead.predict_by_feat": keeping_tensors,
    f"{_HEADS}.parta2_rpn_head:PartA2RPNHead.class_agnostic_nms": always_cutting_the_proposals,
    f"{_HEADS}.point_rpn_head:PointRPNHead.class_agnostic_nms": for_any_number_of_rows,
    f"{_HEADS}.ssd_3d_head:SSD3DHead.multiclass_nms_single": always_cutting_the_kept,
    f"{_ROIS}.part_aggregation_roi_head:PartAggregationROIHead.predict": with_a_proposal,
    f"{_ROIS}.point_rcnn_roi_head:PointRCNNRoIHead.predict": with_a_proposal,
    f"{_ROIS}.pv_rcnn_roi_head:PVRCNNRoiHead.predict": with_a_proposal,
    f"{_POOLS}.single_roiaware_extractor:Single3DRoIAwareExtractor.forward": of_frame_zero,
    f"{_REFINERS}.parta2_bbox_head:PartA2BboxHead.multi_class_nms": for_any_number_of_rows,
    f"{_REFINERS}.point_rcnn_bbox_head:PointRCNNBboxHead.forward": grouping_in_parts,
    f"{_REFINERS}.point_rcnn_bbox_head:PointRCNNBboxHead.multi_class_nms": for_any_number_of_rows,
    f"{_REFINERS}.pv_rcnn_bbox_head:PVRCNNBBoxHead.class_agnostic_nms": for_any_number_of_rows,
}
