"""DrivingSDK's module classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from onnx_bev._private_names import private
from onnx_bev.torch._projects.drivingsdk.operators import roipoint_pool3d, voxelization
from onnx_bev.torch.spconv import _modules, _tensor, conv
from onnx_bev.torch.spconv._windows import Size


class Voxelization(nn.Module):
    """`max_voxels` may be a pair: for training, and for testing."""

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int | Sequence[int] = 20000,
        deterministic: bool = True,
        layout: str = "XYZ",
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range = voxel_size, point_cloud_range
        self.max_num_points = max_num_points
        self.max_voxels = max_voxels if isinstance(max_voxels, Sequence) else (max_voxels,) * 2
        self.deterministic, self.layout = deterministic, layout

    def forward(self, points: Tensor) -> Any:
        limits = self.max_num_points, self.max_voxels[0 if self.training else 1]
        grid = self.voxel_size, self.point_cloud_range
        return voxelization(points, *grid, *limits, self.deterministic, self.layout)


class RoIPointPool3d(nn.Module):
    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(
        self, points: Tensor, point_features: Tensor, boxes3d: Tensor
    ) -> tuple[Tensor, Tensor]:
        return roipoint_pool3d(self.num_sampled_points, points, point_features, boxes3d)


class SparseConvTensor(_tensor.SparseConvTensor):
    @property
    def sparity(self) -> float:
        """The share of the cells that are occupied, under upstream's spelling."""
        return self.indices.shape[0] / self.spatial_size / self.batch_size


class ToDense(_modules.SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class SparseConvolution(conv.SparseConvolution):
    """Its weight is `[*kernel, in_channels, out_channels]`, in the module and in a checkpoint.

    Upstream, `mode` only chooses how the weight is first drawn, and `fused_bn` has no effect.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Size = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        fused_bn: bool = False,
        mode: str = "mmcv",
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        super().__init__(
            *(ndim, in_channels, out_channels),
            *window,
            groups=groups,
            bias=bias,
            subm=subm,
            output_padding=output_padding,
            transposed=transposed,
            inverse=inverse,
            indice_key=indice_key,
        )
        # Upstream's kernels ignore a dilation, and only the size of the result follows it.
        self._refuse({"dilation": math.prod(self.dilation) != 1})
        self.conv1x1 = False  # upstream has no short cut for it, so a regular one sorts its cells
        self.fused_bn, self.mode = fused_bn, mode
        self.weight = nn.Parameter(self.weight.detach().movedim(0, -1).contiguous())

    def _filters(self) -> Tensor:
        return self.weight.movedim(-1, 0)

    def _load_from_state_dict(self, *args: Any) -> None:
        """There is only one layout, so none is guessed from the shapes."""
        private("torch.nn:Module._load_from_state_dict", "Loading a sparse layer")(self, *args)


class _Layer3d(SparseConvolution):
    _SUBM = _INVERSE = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        mode: str = "mmcv",
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        super().__init__(
            *(3, in_channels, out_channels),
            *window,
            groups=groups,
            bias=bias,
            subm=self._SUBM,
            inverse=self._INVERSE,
            indice_key=indice_key,
            mode=mode,
        )


class SparseConv3d(_Layer3d):
    """A regular layer."""


class SubMConv3d(_Layer3d):
    _SUBM = True


class SparseInverseConv3d(_Layer3d):
    _INVERSE = True
