"""Voxel R-CNN's search among the cells around a point, as OpenPCDet calls it."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from onnx_bev._opdef.docstrings import arguments_from
from onnx_bev._ops.voxel_query.spec import VOXEL_QUERY
from onnx_bev.torch._binding.apply import apply

__all__ = ["voxel_query"]


@arguments_from(
    VOXEL_QUERY,
    radius="max_radius",
    nsample="sample_num",
    new_xyz="center_xyz",
    new_coords="center_coords",
)
def voxel_query(
    max_range: Sequence[int],
    radius: float,
    nsample: int,
    xyz: Tensor,
    new_xyz: Tensor,
    new_coords: Tensor,
    point_indices: Tensor,
) -> tuple[Tensor, Tensor]:
    """OpenPCDet's `voxel_query`: find the first voxels near each centre, among the cells around it.

    It exports as VoxelQuery.

    Returns:
        int32 rows of `xyz`, `[M, nsample]`, and a mask `[M]` of the empty balls, whose rows are
        zeros. Any other row is filled up with its first hit.

    Raises:
        InputError: A frame or a row is out of range, or a shape is wrong.
    """
    inputs = (xyz, new_xyz, new_coords, point_indices)
    idx = apply(VOXEL_QUERY, *inputs, max_range=max_range, max_radius=radius, sample_num=nsample)
    return idx * (idx > 0), idx[:, 0] < 0
