"""What changes in MMDetection3D while a detector is exported; see `replacing`."""

from __future__ import annotations

import copy
import inspect
from typing import Any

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
from onnx_bev.torch._nms import best_first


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


keeping_tensors = answering(lambda call: call.args[0] if call.name == "numpy" else None)
"""CenterPoint's head hands `circle_nms` a NumPy array, which the trace could not follow."""

_HEADS, _ENCODERS = "mmdet3d.models.dense_heads", "mmdet3d.models.middle_encoders"
_NMS = "mmdet3d.models.layers.box3d_nms"
_SECOND_STAGE = "mmdet3d.models.roi_heads.bbox_heads.pv_rcnn_bbox_head:PVRCNNBBoxHead"

PIECES: dict[str, Piece] = {
    f"{_ENCODERS}.pillar_scatter:PointPillarsScatter.forward": for_one_frame,
    f"{_ENCODERS}.sparse_encoder:SparseEncoder.forward": for_one_frame,
    f"{_ENCODERS}.sparse_encoder:SparseEncoderSASSD.forward": for_one_frame,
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
    f"{_SECOND_STAGE}.class_agnostic_nms": for_any_number_of_rows,
}
