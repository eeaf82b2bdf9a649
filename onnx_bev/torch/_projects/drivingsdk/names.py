"""What `mx_driving` has here, by name. Any other name raises when it is used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnx_bev.torch._binding.unsupported import unsupported_members
from onnx_bev.torch._functions import attention, boxes, neighbours, nms, points, pooling, scatter
from onnx_bev.torch._projects.drivingsdk import layers, operators, plain
from onnx_bev.torch._projects.drivingsdk.npu import do_nothing
from onnx_bev.torch.spconv import _modules, conv

_BY_MODULE = {
    attention: "deformable_aggregation multi_scale_deformable_attn",
    boxes: "npu_draw_gaussian_to_heatmap npu_gaussian",
    neighbours: "knn three_interpolate three_nn",
    nms: "nms3d",
    points: "furthest_point_sample_with_dist",
    pooling: "bev_pool_v2 bev_pool_v3",
    scatter: "dynamic_scatter",
    operators: """
        bev_pool box_iou_rotated boxes_iou_bev boxes_overlap_bev deform_conv2d
        modulated_deform_conv2d
        furthest_point_sampling nms3d_normal npu_assign_target_of_single_head
        npu_multi_scale_deformable_attn_function npu_rotated_iou npu_rotated_overlaps
        npu_voxel_pooling_train points_in_box points_in_boxes_all roiaware_pool3d roipoint_pool3d
        voxelization
    """,
    plain: """
        grid_sampler2d_v2 grid_sampler3d_v1 hypot npu_add_relu npu_batch_matmul
        npu_fused_bias_leaky_relu npu_index_select npu_max_pool2d npu_unique scatter_add
        scatter_max scatter_mean unique_voxel
    """,
    layers: """
        RoIPointPool3d SparseConv3d SparseConvolution SparseConvTensor SparseInverseConv3d
        SubMConv3d ToDense Voxelization
    """,
    _modules: "is_spconv_module SparseModule SparseSequential",
    conv: "is_sparse_conv",
}
_OLDER_NAMES = {
    "npu_boxes_overlap_bev": "boxes_overlap_bev",
    "npu_deformable_aggregation": "deformable_aggregation",
    "npu_dynamic_scatter": "dynamic_scatter",
    "npu_furthest_point_sampling": "furthest_point_sampling",
    "npu_group_points": "group_points",
    "npu_nms3d": "nms3d",
    "npu_nms3d_normal": "nms3d_normal",
    "npu_points_in_box": "points_in_box",
    "npu_points_in_box_all": "points_in_boxes_all",
}
_AUTOGRAD_FUNCTIONS = {
    "DeformConv2dFunction": "deform_conv2d",
    "ModulatedDeformConv2dFunction": "modulated_deform_conv2d",
    "MultiScaleDeformableAttnFunction": "multi_scale_deformable_attn",
}


def _with_apply(name: str, function: Callable[..., Any]) -> type:
    return type(name, (), {"apply": staticmethod(function)})


PROVIDED: dict[str, Any] = {
    name: getattr(module, name) for module, names in _BY_MODULE.items() for name in names.split()
}
PROVIDED["group_points"] = points.grouping_operation
PROVIDED |= {name: PROVIDED[today] for name, today in _OLDER_NAMES.items()}
PROVIDED |= {name: _with_apply(name, PROVIDED[of]) for name, of in _AUTOGRAD_FUNCTIONS.items()}


@unsupported_members("add", "add_module_patch", "inject_import", "replace_import", "skip_import")
class Patcher:
    """The default patcher puts the NPU's forms into MMCV and its kin, where ours are already.

    So applying it does nothing. A user's own patch could change the model, so that is refused.
    """

    def _unchanged(self, *args: Any, **kwargs: Any) -> Patcher:
        return self

    apply = build = disable = disable_patches = transfer_to_npu = __enter__ = _unchanged
    allow_internal_format = disallow_internal_format = _unchanged
    __exit__ = do_nothing


PATCHER = {
    "default_patcher": Patcher(),
    "default_patcher_builder": Patcher(),
    "ensure_mmcv_version": do_nothing,
    "patch_mmcv_version": do_nothing,
}
PROVIDED |= PATCHER
