"""The operators on NumPy arrays, with their nodes' inputs and attributes; see docs/operators.md.

Any array-like is accepted. Floats of another width become float32, and integers of another width are
converted if they fit. Bad input raises `InputError`. Kernels may use every core.

`furthest_point_sample`, `grouping_operation`, `nms3d`, `voxelization` and `multi_scale_deformable_attn`
take and return what MMCV's functions do, like their namesakes in `onnx_bev.torch`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx_bev._compute.context import Context
from onnx_bev._dispatch import call, coerce
from onnx_bev._errors import InputError
from onnx_bev._registry import operators

__all__ = [
    "bev_pool_v3",
    "bev_pool_v3_grad",
    "draw_gaussian_to_heatmap",
    "furthest_point_sample",
    "furthest_point_sampling",
    "gaussian",
    "grouping_operation",
    "multi_scale_deformable_attn",
    "nms3d",
    "rotated_box_nms",
    "select_with_bytes_mask",
    "stack_ball_query",
    "stack_group_points",
    "voxelization",
]

_Floats = NDArray[np.float32]
_Ints = NDArray[np.int32]
_OPERATORS = operators(1)


def _call(name: str, inputs: Sequence[ArrayLike | None], **attrs: Any) -> Any:
    op = _OPERATORS[name]
    results = call(op, coerce(op, inputs, name), attrs, Context(), name)
    return results[0] if len(results) == 1 else results


def bev_pool_v3(
    depth: ArrayLike | None,
    feat: ArrayLike,
    ranks_depth: ArrayLike | None,
    ranks_feat: ArrayLike | None,
    ranks_bev: ArrayLike,
    *,
    b: int,
    d: int,
    h: int,
    w: int,
    c: int,
    with_depth: bool | None = None,
) -> _Floats:
    """Sum `depth[ranks_depth] * feat[ranks_feat]` into the cells `ranks_bev` of a `[b, d, h, w, c]` grid.

    With None for `depth`, `ranks_depth` and `ranks_feat`, row i of `feat` goes to cell `ranks_bev[i]`.
    """
    inputs = (depth, feat, ranks_depth, ranks_feat, ranks_bev)
    return _call("BEVPoolV3", inputs, b=b, d=d, h=h, w=w, c=c, with_depth=with_depth)


def bev_pool_v3_grad(
    grad_out: ArrayLike,
    depth: ArrayLike | None,
    feat: ArrayLike,
    ranks_depth: ArrayLike | None,
    ranks_feat: ArrayLike | None,
    ranks_bev: ArrayLike,
    *,
    with_depth: bool | None = None,
) -> tuple[_Floats | None, _Floats]:
    """Return the gradients of `depth` (None without it) and `feat`, given that of `bev_pool_v3`'s grid."""
    inputs = (grad_out, depth, feat, ranks_depth, ranks_feat, ranks_bev)
    return _call("BEVPoolV3Grad", inputs, with_depth=with_depth)


def stack_ball_query(
    xyz: ArrayLike,
    center_xyz: ArrayLike,
    xyz_batch_cnt: ArrayLike,
    center_xyz_batch_cnt: ArrayLike,
    *,
    max_radius: float,
    sample_num: int,
) -> _Ints:
    """Return the first points of planar `xyz` `[3, N]` near each of `center_xyz` `[M, 3]`, as `[M, sample_num]`."""
    inputs = (xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt)
    return _call("StackBallQuery", inputs, max_radius=max_radius, sample_num=sample_num)


def gaussian(
    gt_boxes: ArrayLike,
    *,
    feature_map_stride: int,
    gaussian_overlap: float,
    min_radius: int,
    num_max_objs: int,
    voxel_size_x: float,
    voxel_size_y: float,
    pc_range_x: float,
    pc_range_y: float,
    feature_map_size_x: int,
    feature_map_size_y: int,
    norm_bbox: bool,
    flip_angle: bool,
) -> tuple[_Ints, _Ints, NDArray[np.uint8], _Ints, _Floats]:
    """Encode planar boxes `[K, N]` as CenterPoint targets: `(center_int, radius, mask, ind, ret_boxes)`."""
    return _call(
        "Gaussian",
        (gt_boxes,),
        feature_map_stride=feature_map_stride,
        gaussian_overlap=gaussian_overlap,
        min_radius=min_radius,
        num_max_objs=num_max_objs,
        voxel_size_x=voxel_size_x,
        voxel_size_y=voxel_size_y,
        pc_range_x=pc_range_x,
        pc_range_y=pc_range_y,
        feature_map_size_x=feature_map_size_x,
        feature_map_size_y=feature_map_size_y,
        norm_bbox=norm_bbox,
        flip_angle=flip_angle,
    )


def draw_gaussian_to_heatmap(
    mask: ArrayLike,
    cur_class_id: ArrayLike,
    center_int: ArrayLike,
    radius: ArrayLike,
    *,
    num_classes: int,
    feature_map_size_x: int,
    feature_map_size_y: int,
) -> _Floats:
    """Draw the boxes that `gaussian` encoded on a `[num_classes, y, x]` heatmap. Class ids start at 1."""
    return _call(
        "DrawGaussianToHeatmap",
        (mask, cur_class_id, center_int, radius),
        num_classes=num_classes,
        feature_map_size_x=feature_map_size_x,
        feature_map_size_y=feature_map_size_y,
    )


def select_with_bytes_mask(src0: ArrayLike, src1: ArrayLike, mask: ArrayLike) -> NDArray[np.floating[Any]]:
    """Take `src0` where `mask` is zero and `src1` elsewhere. One source is `[R, C]`, the other a scalar."""
    return _call("SelectWithBytesMask", (src0, src1, mask))


def voxelization(
    points: ArrayLike,
    voxel_size: ArrayLike,
    coors_range: ArrayLike,
    max_points: int = 35,
    max_voxels: int = 20000,
    deterministic: bool = True,
    *,
    padded: bool = False,
) -> tuple[NDArray[Any], ...]:
    """Group points `[N, C]` into voxels: `(voxels, coors, num_points_per_voxel)`, one row for each voxel.

    With `padded`, return the node's outputs instead: those three with `max_voxels` rows, and `voxel_num`.
    """
    attrs = {"max_points": max_points, "max_voxels": max_voxels, "deterministic": deterministic}
    results = _call("Voxelization", (points, voxel_size, coors_range), **attrs)
    return results if padded else tuple(result[: results[3][0]] for result in results[:3])


def furthest_point_sampling(point_xyz: ArrayLike, nearest_temp: ArrayLike | None = None, *, num_points: int) -> _Ints:
    """Pick points that are far apart from planar `point_xyz` `[B, 3, N]`; return indices `[B, num_points]`."""
    return _call("FurthestPointSampling", (point_xyz, nearest_temp), num_points=num_points)


def furthest_point_sample(points_xyz: ArrayLike, num_points: int) -> _Ints:
    """`furthest_point_sampling` for points `[B, N, 3]`."""
    points = np.asarray(points_xyz)
    if points.ndim != 3 or points.shape[2] != 3:
        raise InputError(
            f"furthest_point_sample: input 'points_xyz' has shape {list(points.shape)}, expected [B, N, 3]"
        )
    return furthest_point_sampling(points.swapaxes(1, 2), num_points=num_points)


def stack_group_points(
    features: ArrayLike, features_batch_cnt: ArrayLike, indices: ArrayLike, indices_batch_cnt: ArrayLike
) -> NDArray[np.floating[Any]]:
    """Gather rows of `features` `[N, C]` by a ball query's `indices` `[M, S]`, as `[M, C, S]`."""
    return _call("StackGroupPoints", (features, features_batch_cnt, indices, indices_batch_cnt))


def grouping_operation(
    features: ArrayLike, indices: ArrayLike, features_batch_cnt: ArrayLike, indices_batch_cnt: ArrayLike
) -> NDArray[np.floating[Any]]:
    """`stack_group_points` in MMCV's order of arguments."""
    return stack_group_points(features, features_batch_cnt, indices, indices_batch_cnt)


def rotated_box_nms(boxes: ArrayLike, scores: ArrayLike, iou_threshold: float) -> NDArray[np.int64]:
    """Return the indices, best first, of the `boxes` `[N, 7]` that no better kept box overlaps too much."""
    return _call("RotatedBoxNms", (boxes, scores), iou_threshold=iou_threshold)


nms3d = rotated_box_nms


def multi_scale_deformable_attn(
    value: ArrayLike,
    value_spatial_shapes: ArrayLike,
    value_level_start_index: ArrayLike,
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
    im2col_step: int = 64,
) -> _Floats:
    """Sum weighted bilinear samples of `value` `[B, K, heads, C]`, as `[B, Q, heads*C]`.

    `im2col_step` has no effect.
    """
    inputs = (value, value_spatial_shapes, value_level_start_index, sampling_locations, attention_weights)
    return _call("MultiScaleDeformableAttn", inputs)
