"""Features together with the cells that they belong to."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev.torch._binding.apply import is_eager, require
from onnx_bev.torch._binding.unsupported import unsupported_members


@unsupported_members("q_scale", "dequantize")
class SparseConvTensor:
    """The features of a grid's occupied cells.

    Args:
        features: `[N, C]`.
        indices: `[N, 1 + D]` integers: each cell's batch, then its D coordinates.
        spatial_shape: The grid's D sizes.
        batch_size: The number of grids that `dense` returns.
        grid: No effect.
        voxel_num: No effect.
        indice_dict: What earlier layers left for the inverse layers with their `indice_key`.
        benchmark: No effect.
        permanent_thrust_allocator: No effect.
        enable_timer: No effect.
        force_algo: No effect.
        **ignored: No effect.

    Raises:
        InputError: The shapes do not fit together.
    """

    # spconv's members for GPUs and for int8, which programs copy from one tensor to the next.
    thrust_allocator = _timer = int8_scale = None
    is_quantized = False

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[str, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
        **ignored: Any,
    ) -> None:
        require("SparseConvTensor", "features", features, "N", "C")
        require("SparseConvTensor", "indices", indices, "N", 1 + len(spatial_shape))
        if indices.is_floating_point():
            raise InputError(f"SparseConvTensor: 'indices' is {indices.dtype}, expected int32")
        self.features = features
        self.indices = indices
        self.spatial_shape = [int(size) for size in spatial_shape]
        self.batch_size = batch_size
        self.grid = grid
        self.voxel_num = voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.benchmark = benchmark
        self.benchmark_record: dict[str, Any] = {}
        self.force_algo = force_algo
        self._tables: dict[Any, Any] = {}
        """The tables built for these cells. Copies with other features share it."""

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"

    @classmethod
    def from_dense(cls, x: Tensor) -> SparseConvTensor:
        """The cells of a dense tensor that are not all zero.

        Args:
            x: `[B, *grid, C]`.

        Returns:
            Those cells, in order.
        """
        occupied = (x != 0).any(-1)
        return cls(x[occupied], occupied.nonzero().int(), x.shape[1:-1], x.shape[0])

    @property
    def spatial_size(self) -> int:
        """The number of cells in one grid."""
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: Tensor) -> SparseConvTensor:
        """The same cells with other features.

        Args:
            feature: `[N, any]`.

        Returns:
            A new tensor, which shares this one's tables.
        """
        result = self.shadow_copy()
        result.features = feature
        return result

    def shadow_copy(self) -> SparseConvTensor:
        """A new tensor with the same members."""
        return copy.copy(self)

    def minus(self) -> SparseConvTensor:
        """The same cells with negated features."""
        return self.replace_feature(-self.features)

    def select_by_index(self, valid_indices: Tensor) -> SparseConvTensor:
        """Some of the cells.

        Args:
            valid_indices: Their rows, or a mask.

        Returns:
            A new tensor, from which no inverse layer can go back.
        """
        result = self.replace_feature(self.features[valid_indices])
        result.indices = self.indices[valid_indices]
        result.indice_dict, result._tables = {}, {}
        return result

    def find_indice_pair(self, key: str | None) -> Any:
        """What an earlier layer left in `indice_dict`.

        Args:
            key: Its `indice_key`.

        Returns:
            Its cells and its window under spconv's names, or None.
        """
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """The whole grids, with zeros in the empty cells.

        Args:
            channels_first: Where to put the channels.

        Returns:
            `[B, C, *grid]`, or else `[B, *grid, C]`.
        """
        require_a_row_per_cell("SparseConvTensor.dense", self)
        axes = len(self.spatial_shape)
        zeros = self.features.new_zeros(
            self.batch_size, *self.spatial_shape, self.features.shape[1]
        )
        cells = self.indices.long()
        grids = zeros.index_put(tuple(cells[:, axis] for axis in range(1 + axes)), self.features)
        if not channels_first:
            return grids
        return grids.permute(0, axes + 1, *range(1, axes + 1)).contiguous()

    def __add__(self, other: SparseConvTensor | Tensor) -> SparseConvTensor:
        """Add features row by row. As in spconv, the cells are taken to be the same."""
        features = other.features if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self.features + features)

    __radd__ = __add__


def require_a_row_per_cell(user: str, x: SparseConvTensor) -> None:
    """It is checked on use, because programs replace the features and the indices in turn."""
    if is_eager() and x.features.shape[0] != x.indices.shape[0]:
        raise InputError(
            f"{user}: 'features' has {x.features.shape[0]} rows, "
            f"but 'indices' has {x.indices.shape[0]}"
        )
