"""Every version of every operator of the domain."""

from __future__ import annotations

from onnx_bev._opdef import Operator
from onnx_bev._ops.bev_pool_v3.spec import BEV_POOL_V3
from onnx_bev._ops.bev_pool_v3_grad.spec import BEV_POOL_V3_GRAD
from onnx_bev._ops.draw_gaussian_to_heatmap.spec import DRAW_GAUSSIAN_TO_HEATMAP
from onnx_bev._ops.furthest_point_sampling.spec import FURTHEST_POINT_SAMPLING
from onnx_bev._ops.gaussian.spec import GAUSSIAN
from onnx_bev._ops.multi_scale_deformable_attn.spec import MULTI_SCALE_DEFORMABLE_ATTN
from onnx_bev._ops.rotated_box_nms.spec import ROTATED_BOX_NMS
from onnx_bev._ops.select_with_bytes_mask.spec import SELECT_WITH_BYTES_MASK
from onnx_bev._ops.sparse_conv.spec import SPARSE_CONV
from onnx_bev._ops.sparse_neighbors.spec import SPARSE_NEIGHBORS
from onnx_bev._ops.stack_ball_query.spec import STACK_BALL_QUERY
from onnx_bev._ops.stack_group_points.spec import STACK_GROUP_POINTS
from onnx_bev._ops.stack_knn.spec import STACK_KNN
from onnx_bev._ops.voxelization.spec import VOXELIZATION

OPERATORS = (
    BEV_POOL_V3,
    BEV_POOL_V3_GRAD,
    STACK_BALL_QUERY,
    GAUSSIAN,
    DRAW_GAUSSIAN_TO_HEATMAP,
    SELECT_WITH_BYTES_MASK,
    VOXELIZATION,
    FURTHEST_POINT_SAMPLING,
    STACK_GROUP_POINTS,
    ROTATED_BOX_NMS,
    MULTI_SCALE_DEFORMABLE_ATTN,
    SPARSE_NEIGHBORS,
    SPARSE_CONV,
    STACK_KNN,
)
OPSET = max(op.since for op in OPERATORS)


def operators(opset: int = OPSET) -> dict[str, Operator]:
    """The newest version of each operator that `opset` has, by name."""
    oldest_first = sorted(OPERATORS, key=lambda op: op.since)
    return {op.name: op for op in oldest_first if op.since <= opset}
