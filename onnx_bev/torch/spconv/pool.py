"""Max pooling, under the names that `spconv.pytorch.pool` gives it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from onnx_bev.torch._binding.unsupported import Unsupported
from onnx_bev.torch._functions.scatter import with_zeros_in_front
from onnx_bev.torch.spconv._modules import SparseModule
from onnx_bev.torch.spconv._tensor import SparseConvTensor, require_a_row_per_cell
from onnx_bev.torch.spconv._windows import Size, per_axis, through_window
from onnx_bev.torch.spconv.conv import ConvAlgo


def _maxima(features: Tensor, neighbors: Tensor) -> Tensor:
    """One tap at a time, to spare memory. spconv starts from zero, and passes over NaN."""
    rows = with_zeros_in_front(features.masked_fill(~(features > 0), 0))
    first, *others = (neighbors.long() + 1).unbind(1)
    maxima = rows.index_select(0, first)
    for sources in others:
        maxima = torch.maximum(maxima, rows.index_select(0, sources))
    return maxima


class _Maxima(torch.autograd.Function):
    """spconv gives the whole gradient to each of several equal maxima. PyTorch would share it."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, neighbors: Tensor) -> Tensor:
        ctx.save_for_backward(features, neighbors)  # not the result, which a ReLU may edit in place
        return _maxima(features, neighbors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        features, neighbors = ctx.saved_tensors
        rows, maxima = with_zeros_in_front(features), _maxima(features, neighbors)
        sums = torch.zeros_like(rows)
        for sources in (neighbors.long() + 1).unbind(1):
            sums = sums.index_add(0, sources, torch.where(rows[sources] == maxima, grad, 0))
        return sums[1:], None


class SparseMaxPool(SparseModule):
    """The base class of the pooling layers. As in spconv, no result is below zero.

    Args:
        ndim: 2 or 3.
        kernel_size: One size, or one for each axis, as are the next three.
        stride: With None it is the kernel's size.
        padding: On both sides of each axis.
        dilation: The step between taps.
        indice_key: Names this layer for an inverse layer.
        subm: Must be False.
        algo: No effect.
        record_voxel_count: Must be False.
        name: No effect.

    Raises:
        Error: An option is not supported. The message names it.
    """

    def __init__(
        self,
        ndim: int,
        kernel_size: Size = 3,
        stride: Size | None = 1,
        padding: Size = 0,
        dilation: Size = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: Any = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        refused = {
            "ndim": ndim not in (2, 3),
            "subm": subm,
            "record_voxel_count": record_voxel_count,
        }
        for option, is_set in refused.items():
            if is_set:
                raise Unsupported(f"this {option!r} of {type(self).__name__}")
        self.ndim, self.indice_key, self.subm = ndim, indice_key, subm
        self.kernel_size = per_axis("kernel_size", kernel_size, ndim)
        self.stride = per_axis("stride", kernel_size if stride is None else stride, ndim)
        self.padding = per_axis("padding", padding, ndim)
        self.dilation = per_axis("dilation", dilation, ndim)
        self.algo = ConvAlgo.Native if algo is None else algo
        self.record_voxel_count = record_voxel_count

    def get_max_num_voxels(self) -> None:
        """None, as in spconv without `record_voxel_count`."""

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """Pool.

        Args:
            input: The tensor.

        Returns:
            A new tensor, on the cells that a regular convolution with this window would give.
        """
        require_a_row_per_cell(type(self).__name__, input)
        is_exporting = torch.jit.is_tracing() or torch.compiler.is_exporting()
        maxima = _maxima if is_exporting else _Maxima.apply
        return through_window(self, input, lambda neighbors: maxima(input.features, neighbors))


class _OfFixedAxes(SparseMaxPool):
    """A layer that takes each channel's maximum in a window. No result is below zero.

    Args:
        kernel_size: One size, or one for each axis, as are the next three.
        stride: With None it is the kernel's size.
        padding: On both sides of each axis.
        dilation: The step between taps.
        indice_key: Names this layer for an inverse layer.
        algo: No effect.
        record_voxel_count: Must be False.
        name: No effect.
        subm: Must be False. Only a fork of spconv has it here.
    """

    _NDIM: int

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        indice_key: str | None = None,
        algo: Any = None,
        record_voxel_count: bool = False,
        name: str | None = None,
        *,
        subm: bool = False,
    ) -> None:
        window = (kernel_size, stride, padding, dilation)
        super().__init__(self._NDIM, *window, indice_key, subm, algo, record_voxel_count, name)


class SparseMaxPool2d(_OfFixedAxes):
    _NDIM = 2


class SparseMaxPool3d(_OfFixedAxes):
    _NDIM = 3
