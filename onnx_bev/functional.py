"""The operators on NumPy arrays, with their nodes' inputs and attributes; see docs/operators.md.

Any array-like is accepted. Floats of another width become float32, and integers of another width
are converted if they fit. Kernels may use every core.

`furthest_point_sample`, `grouping_operation`, `nms3d`, `voxelization` and
`multi_scale_deformable_attn` take and return what MMCV's functions do, like their namesakes in
`onnx_bev.torch`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx_bev._compute.context import Context
from onnx_bev._errors import InputError
from onnx_bev._opdef.call import call
from onnx_bev._opdef.casting import as_inputs
from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.registry import operators
from onnx_bev._ops.voxelization.rounding import widened_range

__all__ = [
    "bev_pool_v3",
    "bev_pool_v3_grad",
    "boxes_overlap_bev",
    "draw_gaussian_to_heatmap",
    "dynamic_scatter",
    "furthest_point_sample",
    "furthest_point_sampling",
    "furthest_point_sampling_with_dist",
    "gaussian",
    "grouping_operation",
    "multi_scale_deformable_attn",
    "nms3d",
    "points_in_box",
    "rotated_box_nms",
    "select_with_bytes_mask",
    "sparse_conv",
    "sparse_neighbors",
    "stack_ball_query",
    "stack_furthest_point_sampling",
    "stack_group_points",
    "stack_knn",
    "stack_local_knn",
    "vector_pool",
    "voxel_query",
    "voxelization",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Floats = NDArray[np.float32]
_Ints = NDArray[np.int32]


def _documented_as(name: str) -> Callable[[_Function], _Function]:
    return arguments_from(operators()[name])


def _call(name: str, inputs: Sequence[ArrayLike | None], /, **attrs: Any) -> Any:
    op = operators()[name]
    results = call(op, as_inputs(op, inputs), attrs, Context(), op.name)
    return results[0] if len(results) == 1 else results


@_documented_as("BEVPoolV3")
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
    """Sum `depth[ranks_depth] * feat[ranks_feat]` into the cells `ranks_bev` of a grid.

    With None for `depth`, `ranks_depth` and `ranks_feat`, row i of `feat` goes to `ranks_bev[i]`.

    Returns:
        The grid, `[b, d, h, w, c]`.

    Raises:
        InputError: An index is out of range, or the shapes or attributes do not fit together.
    """
    inputs = (depth, feat, ranks_depth, ranks_feat, ranks_bev)
    return _call("BEVPoolV3", inputs, b=b, d=d, h=h, w=w, c=c, with_depth=with_depth)


@_documented_as("BEVPoolV3Grad")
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
    """Compute the gradients of `bev_pool_v3`.

    Returns:
        The gradient of `depth`, or None without it, and that of `feat`.

    Raises:
        InputError: An index is out of range, or the shapes do not fit together.
    """
    inputs = (grad_out, depth, feat, ranks_depth, ranks_feat, ranks_bev)
    return _call("BEVPoolV3Grad", inputs, with_depth=with_depth)


@_documented_as("StackBallQuery")
def stack_ball_query(
    xyz: ArrayLike,
    center_xyz: ArrayLike,
    xyz_batch_cnt: ArrayLike,
    center_xyz_batch_cnt: ArrayLike,
    *,
    max_radius: float,
    sample_num: int,
    min_radius: float = 0.0,
) -> _Ints:
    """Find the first points, in input order, within a radius of each centre.

    Returns:
        `[M, sample_num]` indices, counted within the frame. The rest of a row repeats its first
        hit, and a ball with no hit is `[-1, 0, 0, ...]`.

    Raises:
        InputError: A shape or an attribute is wrong, or the counts do not add up to N and M.
    """
    inputs = (xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt)
    attrs = {"max_radius": max_radius, "sample_num": sample_num, "min_radius": min_radius}
    return _call("StackBallQuery", inputs, **attrs)


@_documented_as("Gaussian")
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
    """Encode ground-truth boxes as CenterPoint's training targets.

    Returns:
        With `n = min(N, num_max_objs)`: each centre's cell `[2, n]`, its radius `[n]`, a mask of
        the valid boxes `[num_max_objs]`, their cells' numbers `[num_max_objs]`, and their
        regression targets `[K + 1, num_max_objs]`.

    Raises:
        InputError: `gt_boxes` has fewer than 7 rows, or an attribute is out of range.
    """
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


@_documented_as("DrawGaussianToHeatmap")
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
    """Draw the boxes that `gaussian` encoded, each on its class's plane.

    Returns:
        The heatmap, `[num_classes, feature_map_size_y, feature_map_size_x]`.

    Raises:
        InputError: A shape is wrong, or a drawn box has too high a class id or a negative radius.
    """
    return _call(
        "DrawGaussianToHeatmap",
        (mask, cur_class_id, center_int, radius),
        num_classes=num_classes,
        feature_map_size_x=feature_map_size_x,
        feature_map_size_y=feature_map_size_y,
    )


@_documented_as("SelectWithBytesMask")
def select_with_bytes_mask(
    src0: ArrayLike, src1: ArrayLike, mask: ArrayLike
) -> NDArray[np.floating[Any]]:
    """Choose between a matrix `[R, C]` and a scalar, element by element.

    Returns:
        The selection, `[R, C]`.

    Raises:
        InputError: The sources are not one matrix and one scalar, or the mask is too small.
    """
    return _call("SelectWithBytesMask", (src0, src1, mask))


@_documented_as("Voxelization")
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
    """Group points into voxels, which are numbered by first appearance.

    Args:
        coors_range: The least x, y and z of the grid, then the greatest. As in MMCV and spconv, a
            range of 2.5 voxels has 3 cells. The node gives it 2.
        padded: Whether to return the node's outputs, which have `max_voxels` rows.

    Returns:
        For the V voxels found: their points `[V, max_points, C]`, their cells `[V, 3]` as z, y, x,
        and their numbers of points `[V]`. With `padded`, an array that holds V follows.

    Raises:
        InputError: A shape or an attribute is wrong, or the sizes and the range make no grid.
    """
    inputs = (points, voxel_size, coors_range)
    points_array, size, bounds = as_inputs(operators()["Voxelization"], inputs)
    if size is not None and bounds is not None:
        bounds = widened_range(size, bounds)
    *rows, voxel_num = _call(
        "Voxelization",
        (points_array, size, bounds),
        max_points=max_points,
        max_voxels=max_voxels,
        deterministic=deterministic,
    )
    if padded:
        return (*rows, voxel_num)
    return tuple(array[: voxel_num[0]] for array in rows)


@_documented_as("DynamicScatter")
def dynamic_scatter(
    feats: ArrayLike, coors: ArrayLike, reduce_type: str = "max"
) -> tuple[NDArray[np.floating[Any]], _Ints, _Ints, _Ints]:
    """Reduce the features of the points that share a voxel.

    Returns:
        For the V distinct voxels, in sorted order: their features `[V, C]`, their coordinates
        `[V, K]`, each point's voxel or -1 `[N]`, and their numbers of points `[V]`.

    Raises:
        InputError: A shape or `reduce_type` is wrong.
    """
    return _call("DynamicScatter", (feats, coors), reduce_type=reduce_type)


@_documented_as("FurthestPointSampling")
def furthest_point_sampling(
    point_xyz: ArrayLike, nearest_temp: ArrayLike | None = None, *, num_points: int
) -> _Ints:
    """Pick points that are far apart, starting with point 0.

    Returns:
        `[B, num_points]` indices, in the order picked.

    Raises:
        InputError: There are no points, a coordinate is not finite, or a distance is negative.
    """
    inputs = (point_xyz, nearest_temp)
    return _call("FurthestPointSampling", inputs, num_points=num_points)


@_documented_as("FurthestPointSampling")
def furthest_point_sample(points_xyz: ArrayLike, num_points: int) -> _Ints:
    """`furthest_point_sampling` in MMCV's layout.

    Args:
        points_xyz: `[B, N, 3]`.

    Returns:
        `[B, num_points]` indices, in the order picked.

    Raises:
        InputError: The shape is wrong, there are no points, or a coordinate is not finite.
    """
    points = np.asarray(points_xyz)
    if points.ndim != 3 or points.shape[2] != 3:
        raise InputError(
            f"furthest_point_sample: input 'points_xyz' has shape {list(points.shape)}, "
            "expected [B, N, 3]"
        )
    return furthest_point_sampling(points.swapaxes(1, 2), num_points=num_points)


@_documented_as("FurthestPointSamplingWithDist")
def furthest_point_sampling_with_dist(
    points_dist: ArrayLike, nearest_temp: ArrayLike | None = None, *, num_points: int
) -> _Ints:
    """Pick points that are far apart by a table of their distances, starting with point 0.

    Returns:
        `[B, num_points]` indices, in the order picked.

    Raises:
        InputError: There are no points, a shape is wrong, or a starting distance is negative.
    """
    inputs = (points_dist, nearest_temp)
    return _call("FurthestPointSamplingWithDist", inputs, num_points=num_points)


@_documented_as("StackGroupPoints")
def stack_group_points(
    features: ArrayLike,
    features_batch_cnt: ArrayLike,
    indices: ArrayLike,
    indices_batch_cnt: ArrayLike,
) -> NDArray[np.floating[Any]]:
    """Gather the features of each ball's points.

    Returns:
        `[M, C, S]`, with zeros for a ball whose indices start with -1.

    Raises:
        InputError: An index is outside its frame, or the counts do not add up to N and M.
    """
    inputs = (features, features_batch_cnt, indices, indices_batch_cnt)
    return _call("StackGroupPoints", inputs)


@_documented_as("StackGroupPoints")
def grouping_operation(
    features: ArrayLike,
    indices: ArrayLike,
    features_batch_cnt: ArrayLike,
    indices_batch_cnt: ArrayLike,
) -> NDArray[np.floating[Any]]:
    """`stack_group_points` in MMCV's order of arguments.

    Returns:
        `[M, C, S]`, with zeros for a ball whose indices start with -1.

    Raises:
        InputError: An index is outside its frame, or the counts do not add up to N and M.
    """
    return stack_group_points(features, features_batch_cnt, indices, indices_batch_cnt)


@_documented_as("PointsInBox")
def points_in_box(boxes: ArrayLike, pts: ArrayLike, *, margin: float = 0.0) -> _Ints:
    """Find the first box that holds each point.

    Returns:
        `[B, N]`, with -1 for a point in no box.

    Raises:
        InputError: A box is not finite, a shape is wrong, or the margin is negative.
    """
    return _call("PointsInBox", (boxes, pts), margin=margin)


@_documented_as("BoxesOverlapBev")
def boxes_overlap_bev(
    boxes_a: ArrayLike,
    boxes_b: ArrayLike,
    *,
    format_flag: int = 1,
    clockwise: bool = True,
    mode_flag: int = 0,
    aligned: bool = False,
    margin: float = 1e-5,
) -> _Floats:
    """Measure how much boxes overlap in the x-y plane.

    Returns:
        `[N, M]`, or `[N]` if aligned.

    Raises:
        InputError: A shape or an attribute is wrong, or a value is not finite.
    """
    return _call(
        "BoxesOverlapBev",
        (boxes_a, boxes_b),
        format_flag=format_flag,
        clockwise=clockwise,
        mode_flag=mode_flag,
        aligned=aligned,
        margin=margin,
    )


@_documented_as("RotatedBoxNms")
def rotated_box_nms(boxes: ArrayLike, scores: ArrayLike, iou_threshold: float) -> NDArray[np.int64]:
    """Drop the boxes that overlap a better one in the x-y plane. `nms3d` is the same function.

    Returns:
        The indices of the kept boxes, best first.

    Raises:
        InputError: A shape or the threshold is wrong, or a value is not finite.
    """
    return _call("RotatedBoxNms", (boxes, scores), iou_threshold=iou_threshold)


nms3d = rotated_box_nms


@_documented_as("MultiScaleDeformableAttn")
def multi_scale_deformable_attn(
    value: ArrayLike,
    value_spatial_shapes: ArrayLike,
    value_level_start_index: ArrayLike,
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
    im2col_step: int = 64,
) -> _Floats:
    """Sum weighted bilinear samples of several feature maps.

    Args:
        im2col_step: No effect.

    Returns:
        `[B, Q, heads * C]`.

    Raises:
        InputError: The shapes do not fit together, or the levels do not cover the K pixels.
    """
    levels = (value_spatial_shapes, value_level_start_index)
    inputs = (value, *levels, sampling_locations, attention_weights)
    return _call("MultiScaleDeformableAttn", inputs)


@_documented_as("SparseNeighbors")
def sparse_neighbors(
    indices: ArrayLike,
    *,
    spatial_shape: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    submanifold: bool = False,
) -> tuple[_Ints, _Ints]:
    """Build the table that `sparse_conv` reads.

    Returns:
        `neighbors` `[M, K]`, the input row under each tap or -1, and `out_indices` `[M, 1 + D]`.

    Raises:
        InputError: A cell is repeated or off the grid, or the sizes do not fit together.
    """
    return _call(
        "SparseNeighbors",
        [indices],
        spatial_shape=spatial_shape,
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        dilations=dilations,
        submanifold=submanifold,
    )


@_documented_as("SparseConv")
def sparse_conv(
    features: ArrayLike, neighbors: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None
) -> NDArray[np.floating]:
    """Convolve the features of a grid's occupied cells.

    Returns:
        `[M, Cout]`: float16 if all float inputs are, and else float32.

    Raises:
        InputError: A neighbour is out of range, or the shapes do not fit together.
    """
    return _call("SparseConv", (features, neighbors, weight, bias))


@_documented_as("StackKnn")
def stack_knn(
    xyz: ArrayLike,
    center_xyz: ArrayLike,
    xyz_batch_cnt: ArrayLike,
    center_xyz_batch_cnt: ArrayLike,
    *,
    k: int,
) -> tuple[_Ints, _Floats]:
    """Find each centre's nearest points.

    Returns:
        Indices within the frame and squared distances, both `[M, k]`, the nearest first. Places
        left over hold 0 and infinity, and a row with no neighbour starts with -1.

    Raises:
        InputError: A shape is wrong, or the counts do not add up.
    """
    inputs = (xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt)
    return _call("StackKnn", inputs, k=k)


@_documented_as("VoxelQuery")
def voxel_query(
    xyz: ArrayLike,
    center_xyz: ArrayLike,
    center_coords: ArrayLike,
    point_indices: ArrayLike,
    *,
    max_range: Sequence[int],
    max_radius: float,
    sample_num: int,
) -> _Ints:
    """Find the first voxels within a radius of each centre, among the cells around it.

    Returns:
        Rows of `xyz`, `[M, sample_num]`. A row is filled up with its first hit, and an empty ball
        starts with -1.

    Raises:
        InputError: A frame or a row is out of range, or a shape is wrong.
    """
    inputs = (xyz, center_xyz, center_coords, point_indices)
    attrs = {"max_range": max_range, "max_radius": max_radius, "sample_num": sample_num}
    return _call("VoxelQuery", inputs, **attrs)


@_documented_as("StackFurthestPointSampling")
def stack_furthest_point_sampling(
    xyz: ArrayLike, xyz_batch_cnt: ArrayLike, sample_batch_cnt: ArrayLike
) -> _Ints:
    """Pick points that are far apart, in frames of different sizes.

    Returns:
        Columns of `xyz`, frame by frame. Each frame starts with its first point.

    Raises:
        InputError: A sampled frame is empty, a coordinate is not finite, or the counts are wrong.
    """
    return _call("StackFurthestPointSampling", (xyz, xyz_batch_cnt, sample_batch_cnt))


@_documented_as("VectorPool")
def vector_pool(
    xyz: ArrayLike,
    center_xyz: ArrayLike,
    xyz_batch_cnt: ArrayLike,
    center_xyz_batch_cnt: ArrayLike,
    features: ArrayLike,
    *,
    grid: Sequence[int],
    max_distance: float,
    ball: bool = False,
    sample_num: int = 0,
    first: bool = False,
) -> tuple[_Floats, _Floats, _Ints]:
    """Average the points around each centre, in the cells of a small grid.

    Returns:
        Each cell's mean features `[M, G, C]`, mean offset from the centre `[M, G, 3]`, and number
        of points `[M, G]`. An empty cell has zeros.

    Raises:
        InputError: A shape is wrong, or the counts do not add up.
    """
    return _call(
        "VectorPool",
        (xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt, features),
        grid=grid,
        max_distance=max_distance,
        ball=ball,
        sample_num=sample_num,
        first=first,
    )


@_documented_as("StackLocalKnn")
def stack_local_knn(
    xyz: ArrayLike,
    center_xyz: ArrayLike,
    xyz_batch_cnt: ArrayLike,
    center_xyz_batch_cnt: ArrayLike,
    query_xyz: ArrayLike,
    *,
    k: int,
    max_distance: float,
    ball: bool = False,
    max_candidates: int,
) -> tuple[_Ints, _Floats]:
    """Find each query's nearest points, among those around its centre.

    Returns:
        Indices within the frame and squared distances, both `[M, G, k]`, the nearest first. Places
        left over hold 0 and infinity, and a row with no neighbour starts with -1.

    Raises:
        InputError: A shape is wrong, or the counts do not add up.
    """
    inputs = (xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt, query_xyz)
    attrs = {"max_distance": max_distance, "ball": ball, "max_candidates": max_candidates}
    return _call("StackLocalKnn", inputs, k=k, **attrs)
