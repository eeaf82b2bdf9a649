"""The convolutions, under the names that `spconv.pytorch.conv` gives them."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from onnx_bev._errors import InputError
from onnx_bev._private_names import private
from onnx_bev.torch._binding.apply import is_eager
from onnx_bev.torch._binding.unsupported import Unsupported
from onnx_bev.torch._functions.sparse import sparse_conv
from onnx_bev.torch.spconv._activations import fused_activation
from onnx_bev.torch.spconv._loading import loaded_weight
from onnx_bev.torch.spconv._modules import SparseModule
from onnx_bev.torch.spconv._tables import IndiceData, inverse_table
from onnx_bev.torch.spconv._tensor import SparseConvTensor, require_a_row_per_cell
from onnx_bev.torch.spconv._windows import Size, per_axis, through_window

__all__ = ["SparseConvolution"]


class ConvAlgo(enum.Enum):
    """spconv's GPU algorithms. A layer's `algo` has no effect here."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class SparseConvolution(SparseModule):
    """The base class of the sparse layers. Its weight is `[out_channels, *kernel, in_channels]`.

    Args:
        ndim: 2 or 3.
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis, as are the next three.
        stride: A submanifold layer ignores it.
        padding: A submanifold layer ignores it.
        dilation: The step between taps.
        groups: Must be 1.
        bias: Whether there is a bias.
        subm: Keep the input's cells.
        output_padding: No effect, as only a transposed layer has any.
        transposed: Must be False.
        inverse: Go back to the input cells of the regular layer with the same `indice_key`.
        indice_key: Pairs a regular and an inverse layer. Tables are shared without it.
        algo: No effect.
        fp32_accum: No effect.
        record_voxel_count: Must be False.
        act_type: A fused activation: cumm's `Activation.ReLU`, `Sigmoid` or `LeakyReLU`.
        act_alpha: The slope of LeakyReLU.
        act_beta: No effect.
        large_kernel_fast_algo: No effect.
        name: No effect.
        device: The parameters' device.
        dtype: The parameters' type.
        **options: Any other option is refused if it is set.

    Raises:
        Error: An option is not supported. The message names it.
    """

    scale, zero_point = 1.0, 0  # spconv's, for a layer that is not quantised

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
        algo: Any = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Any = None,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(name)
        self._refuse({"ndim": ndim not in (2, 3), **options})
        self.ndim, self.in_channels, self.out_channels = ndim, in_channels, out_channels
        self.kernel_size = per_axis("kernel_size", kernel_size, ndim)
        self.stride = per_axis("stride", stride, ndim)
        self.padding = per_axis("padding", padding, ndim)
        self.dilation = per_axis("dilation", dilation, ndim)
        self.output_padding = per_axis("output_padding", output_padding, ndim)
        self.groups, self.transposed = groups, transposed
        self.subm, self.inverse, self.indice_key = subm, inverse, indice_key
        self.algo = ConvAlgo.Native if algo is None else algo
        self.fp32_accum, self.record_voxel_count = fp32_accum, record_voxel_count
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        self.conv1x1 = set(self.kernel_size) == {1} and (subm or set(self.stride) == {1})
        self._check_options()

        self.weight_shape = [out_channels, *self.kernel_size, in_channels]
        self.weight = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.bias = nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        self.reset_parameters()

    def _refuse(self, options: dict[str, Any]) -> None:
        for option, is_set in options.items():
            if is_set:
                raise Unsupported(f"this {option!r} of {type(self).__name__}")

    def _check_options(self) -> None:
        """Each call checks them again, because programs also set them on a finished layer."""
        self._refuse(
            {
                "groups": self.groups != 1,
                "transposed": self.transposed,
                "record_voxel_count": self.record_voxel_count,
            }
        )
        if self.conv1x1 and not self.subm and any(self.padding):
            raise Unsupported(f"'padding' on a 1x1 {type(self).__name__}")
        if self._activation() and self.conv1x1:  # spconv refuses it too, or drops it
            raise Unsupported(f"'act_type' on a 1x1 {type(self).__name__}")

    def _activation(self) -> Callable[[Tensor], Tensor] | None:
        return fused_activation(self.act_type, self.act_alpha)

    def is_inverseable(self) -> bool:
        """Whether an inverse layer can name this one."""
        return self.indice_key is not None and not self.subm

    def get_max_num_voxels(self) -> None:
        """None, as in spconv without `record_voxel_count`."""

    def reset_parameters(self) -> None:
        """Draw the parameters as spconv and PyTorch's own convolutions do."""
        bound = 1 / math.sqrt(max(self.in_channels * math.prod(self.kernel_size), 1))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        key, errors = f"{prefix}weight", rest[-1]
        if isinstance(state_dict.get(key), Tensor):
            state_dict = {**state_dict, key: loaded_weight(key, state_dict[key], self, errors)}
        # Not `super()`: MMDetection3D gives SparseModule a loader that would move the axes again.
        load = private("torch.nn:Module._load_from_state_dict", "Loading a sparse layer")
        load(self, state_dict, prefix, *rest)

    def extra_repr(self) -> str:
        sizes = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        return f"{self.in_channels}, {self.out_channels}, {sizes}, bias={self.bias is not None}"

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        """Convolve.

        Args:
            input: The tensor.
            add_input: A residual on the output's cells, which is added row by row.

        Returns:
            A new tensor.
        """
        self._check_options()
        require_a_row_per_cell(type(self).__name__, input)
        activation = self._activation()
        # spconv drops a 1x1 layer's residual, and on a GPU it activates both before and after one.
        if add_input is not None and (self.conv1x1 or activation):
            raise Unsupported("'add_input' on a layer that is 1x1 or has an 'act_type'")

        if self.conv1x1:
            result = self._pointwise(input)
        elif self.inverse:
            result = self._inverse(input)
        else:
            result = self._windowed(input)

        if activation:
            return result.replace_feature(activation(result.features))
        return result if add_input is None else result + add_input

    def _pointwise(self, input: SparseConvTensor) -> SparseConvTensor:
        # spconv reads this weight's memory as [in, out], so that is what checkpoints hold.
        y = input.features @ self.weight.reshape(self.in_channels, self.out_channels)
        return input.replace_feature(y if self.bias is None else y + self.bias)

    def _filters(self) -> Tensor:
        """`[out_channels, *kernel, in_channels]`. A subclass may store its weight otherwise."""
        return self.weight

    def _windowed(self, input: SparseConvTensor) -> SparseConvTensor:
        def convolve(neighbors: Tensor) -> Tensor:
            return sparse_conv(input.features, neighbors, self._filters(), self.bias)

        return through_window(self, input, convolve)

    def _inverse(self, input: SparseConvTensor) -> SparseConvTensor:
        paired = self._paired(input)
        table = inverse_table(paired.neighbors, paired.indices.shape[0])
        features = sparse_conv(input.features, table, self._filters(), self.bias)
        result = input.replace_feature(features)
        result.indices, result._tables = paired.indices, paired.input_tables
        result.spatial_shape = list(paired.spatial_shape)
        return result

    def _paired(self, input: SparseConvTensor) -> IndiceData:
        """What the regular layer with this layer's key has left."""
        paired = input.find_indice_pair(self.indice_key)
        if paired is None or paired.is_subm or paired.ksize != self.kernel_size:
            raise InputError(
                f"{type(self).__name__}: no earlier regular layer has the indice_key "
                f"{self.indice_key!r} and the kernel_size {self.kernel_size}"
            )
        if is_eager() and input.indices.shape[0] != paired.out_indices.shape[0]:
            raise InputError(
                f"{type(self).__name__}: the input has {input.indices.shape[0]} cells, but the "
                f"layer with the indice_key {self.indice_key!r} gave {paired.out_indices.shape[0]}"
            )
        return paired


def is_sparse_conv(module: nn.Module) -> bool:
    """Whether a module is one of the sparse layers."""
    return isinstance(module, SparseConvolution)


def _by_name(values: Sequence[Any], is_regular: bool) -> dict[str, Any]:
    """The options that spconv's layers take by position after their own arguments."""
    only_regular = ["record_voxel_count"] if is_regular else []
    names = ["algo", "fp32_accum", *only_regular, "large_kernel_fast_algo", "name"]
    if len(values) > len(names):
        raise TypeError(f"a sparse layer takes only the options {names} by position")
    return dict(zip(names, values, strict=False))


class _Windowed(SparseConvolution):
    """A regular or a submanifold layer.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: One size, or one for each axis, as are the next three.
        stride: A submanifold layer ignores it.
        padding: A submanifold layer ignores it.
        dilation: The step between taps.
        groups: Must be 1.
        bias: Whether there is a bias.
        indice_key: Names a regular layer for its inverse layer.
        *in_order: spconv's further arguments, from `algo` on.
        **options: As for `conv.SparseConvolution`.
    """

    _NDIM: int
    _SUBM: bool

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
        *in_order: Any,
        **options: Any,
    ) -> None:
        options = dict(**_by_name(in_order, is_regular=not self._SUBM), **options)
        window = (kernel_size, stride, padding, dilation)
        super().__init__(
            *(self._NDIM, in_channels, out_channels),
            *window,
            groups=groups,
            bias=bias,
            subm=self._SUBM,
            indice_key=indice_key,
            **options,
        )


class _Inverse(SparseConvolution):
    """A layer that goes back to the input cells of a regular one.

    Args:
        in_channels: The input's channels.
        out_channels: The output's channels.
        kernel_size: That of the regular layer.
        indice_key: That of the regular layer.
        bias: Whether there is a bias.
        *in_order: spconv's further arguments, from `algo` on.
        **options: As for `conv.SparseConvolution`.
    """

    _NDIM: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        indice_key: str,
        bias: bool = True,
        *in_order: Any,
        **options: Any,
    ) -> None:
        options = dict(**_by_name(in_order, is_regular=False), **options)
        sizes = (self._NDIM, in_channels, out_channels, kernel_size)
        super().__init__(*sizes, bias=bias, inverse=True, indice_key=indice_key, **options)


class SparseConv2d(_Windowed):
    _NDIM, _SUBM = 2, False


class SparseConv3d(_Windowed):
    _NDIM, _SUBM = 3, False


class SubMConv2d(_Windowed):
    _NDIM, _SUBM = 2, True


class SubMConv3d(_Windowed):
    _NDIM, _SUBM = 3, True


class SparseInverseConv2d(_Inverse):
    _NDIM = 2


class SparseInverseConv3d(_Inverse):
    _NDIM = 3
