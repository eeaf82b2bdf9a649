"""Voxel R-CNN's search among the cells around a point, as OpenPCDet calls it."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from onnx_bev._ops.voxel_query.spec import VOXEL_QUERY
from onnx_bev.torch._binding.apply import apply

__all__ = ["voxel_query"]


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

    Args:
        max_range: The cells to visit on each side, along z, y and x.
        radius: The radius of the balls, which is inclusive.
        nsample: The voxels to find for each centre.
        xyz: `[N, 3]`, the position of each voxel.
        new_xyz: The centres, `[M, 3]`.
        new_coords: `[M, 4]`: each centre's frame, and its cell as z, y, x.
        point_indices: `[B, Z, Y, X]`, each cell's row of `xyz`, or a negative number.

    Returns:
        int32 rows of `xyz`, `[M, nsample]`, and a mask `[M]` of the empty balls, whose rows are
        zeros. Any other row is filled up with its first hit.

    Raises:
        InputError: A frame or a row is out of range, or a shape is wrong.
    """
    inputs = (xyz, new_xyz, new_coords, point_indices)
    idx = apply(VOXEL_QUERY, *inputs, max_range=max_range, max_radius=radius, sample_num=nsample)
    return idx * (idx > 0), idx[:, 0] < 0
