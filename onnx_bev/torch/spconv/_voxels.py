"""spconv's way to group points into voxels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._ops.voxelization.rounding import widened_ends
from onnx_bev.torch._binding.apply import require
from onnx_bev.torch._binding.unsupported import Unsupported, unsupported_members
from onnx_bev.torch._functions.points import voxelization
from onnx_bev.torch._functions.scatter import voxel_of_each


@unsupported_members("voxels", "indices", "num_per_voxel", "hashdata", "point_indice_data")
class PointToVoxel:
    """Groups points into voxels, in the order in which they first appear.

    It exports as Voxelization.

    Args:
        vsize_xyz: A voxel's size along x, y and z.
        coors_range_xyz: The least x, y and z, then the greatest.
        num_point_features: The points' columns.
        max_num_voxels: The voxels kept.
        max_num_points_per_voxel: The points kept in a voxel.
        device: No effect.

    Raises:
        Error: The sizes make no grid of three axes.
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = "cpu",
    ) -> None:
        if len(vsize_xyz) != 3:
            raise Unsupported(f"PointToVoxel on {len(vsize_xyz)} axes")
        size, bounds = np.array(vsize_xyz, np.float32), np.array(coors_range_xyz, np.float32)
        if bounds.shape != (6,) or not np.isfinite(bounds).all() or not (size > 0).all():
            raise InputError(f"PointToVoxel: the size {size} and the range {bounds} make no grid")
        least, greatest = bounds[:3], bounds[3:]
        cells = np.rint((widened_ends(size, bounds) - least) / size)
        self._size, self._range = size.tolist(), bounds.tolist()

        self.ndim, self.device = 3, torch.device(device)
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        # As in spconv, these four are in the order z, y, x.
        self.vsize = self._size[::-1]
        self.coors_range = [*least[::-1].tolist(), *greatest[::-1].tolist()]
        self.grid_size = [int(count) for count in cells[::-1]]
        self.grid_stride = [math.prod(self.grid_size[axis + 1 :]) for axis in range(3)]

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The first three results of `generate_voxel_with_id`."""
        require("PointToVoxel", "pc", pc, "N", self.num_point_features)
        limits = self.max_num_points_per_voxel, self.max_num_voxels
        voxels, cells, counts = voxelization(pc, self._size, self._range, *limits)
        if empty_mean:
            is_empty = torch.arange(self.max_num_points_per_voxel) >= counts[:, None]
            means = voxels.sum(1) / counts[:, None]
            voxels = torch.where(is_empty[:, :, None], means[:, None], voxels)
        return voxels, cells, counts

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Group points, and say where each went. Calling the object gives the first three results.

        Args:
            pc: `[N, C]`: x, y, z, then any features.
            clear_voxels: No effect: nothing is left from an earlier call.
            empty_mean: Pad a voxel with the mean of its points, and not with zeros.

        Returns:
            The points `[V, max_num_points_per_voxel, C]`, the cells `[V, 3]` as z, y, x, the
            counts `[V]`, and each point's voxel `[N]`, or -1.
        """
        voxels, cells, counts = self(pc, clear_voxels, empty_mean)
        return voxels, cells, counts, self._voxel_of_each_point(pc.detach(), cells)

    def _voxel_of_each_point(self, points: Tensor, cells: Tensor) -> Tensor:
        point_cells = voxelization(points, self._size, self._range, -1)
        slots = voxel_of_each(torch.cat([cells, point_cells])) + 1  # 0 is for points off the grid
        count = cells.shape[0]
        voxel_in_slot = slots.new_full((slots.shape[0] + 1,), -1)
        voxel_in_slot = voxel_in_slot.scatter(0, slots[:count], torch.arange(count))
        return voxel_in_slot[slots[count:]]


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Give each point its voxel's features.

    Args:
        seg_res_features: `[V, ...]`.
        pc_voxel_id: `[N]`, from `PointToVoxel.generate_voxel_with_id`.
        invalid_value: What a point without a voxel gets.

    Returns:
        `[N, ...]`.
    """
    blank = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([blank, seg_res_features])[pc_voxel_id + 1]
