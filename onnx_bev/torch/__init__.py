"""The operators in PyTorch, with their upstream packages' signatures; see docs/exporting.md.

Kernels run on the CPU in float32. Tensors on another device are copied there, and results come back
on that device. `export` writes one onnx_bev node for each call, and so does `torch.onnx.export`.
"""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ImportError("onnx_bev.torch needs PyTorch: install onnx-bev with its [torch] extra")

from onnx_bev.torch import spconv
from onnx_bev.torch._attention import deformable_aggregation, multi_scale_deformable_attn
from onnx_bev.torch._boxes import npu_draw_gaussian_to_heatmap, npu_gaussian
from onnx_bev.torch._exporting.proof import export
from onnx_bev.torch._neighbours import gather_points, knn, stack_knn, three_interpolate, three_nn
from onnx_bev.torch._nms import multiclass_nms3d, nms3d, nms_rotated
from onnx_bev.torch._nodes import translation_table
from onnx_bev.torch._points import (
    ball_query,
    furthest_point_sample,
    grouping_operation,
    voxelization,
)
from onnx_bev.torch._pooling import bev_pool, bev_pool_v2, bev_pool_v3, bev_pool_v3_grad
from onnx_bev.torch._select import select_with_bytes_mask
from onnx_bev.torch._sparse import sparse_conv, sparse_neighbors
from onnx_bev.torch._standing_in.importing import stand_in

__all__ = [
    "ball_query",
    "bev_pool",
    "bev_pool_v2",
    "bev_pool_v3",
    "bev_pool_v3_grad",
    "deformable_aggregation",
    "export",
    "furthest_point_sample",
    "gather_points",
    "grouping_operation",
    "knn",
    "multi_scale_deformable_attn",
    "multiclass_nms3d",
    "nms3d",
    "nms_rotated",
    "npu_draw_gaussian_to_heatmap",
    "npu_gaussian",
    "select_with_bytes_mask",
    "sparse_conv",
    "sparse_neighbors",
    "spconv",
    "stack_knn",
    "stand_in",
    "three_interpolate",
    "three_nn",
    "translation_table",
    "voxelization",
]
