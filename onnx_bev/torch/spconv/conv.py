"""The convolutions, under the names that `spconv.pytorch.conv` gives them."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from onnx_bev._errors import InputError
from onnx_bev._ops.sparse_neighbors.geometry import Geometry
from onnx_bev._private_names import private
from onnx_bev.torch._sparse import sparse_conv, sparse_neighbors
from onnx_bev.torch._unsupported import Unsupported
from onnx_bev.torch.spconv._loading import loaded_weight
from onnx_bev.torch.spconv._modules import SparseModule
from onnx_bev.torch.spconv._tensor import SparseConvTensor

__all__ = ["SparseConvolution"]

_Size = int | Sequence[int]
_GPU_OPTIONS = ("algo", "fp32_accum", "large_kernel_fast_algo", "act_alpha", "act_beta")


class ConvAlgo(enum.Enum):
    """spconv's GPU algorithms. A layer's `algo` has no effect here."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class _Table(NamedTuple):
    indices: Tensor
    """The cells for which it was built."""
    version: int | None
    neighbors: Tensor
    out_indices: Tensor


class _Paired(NamedTuple):
    """What a regular layer leaves for the inverse layer with its key."""

    source: SparseConvTensor
    neighbors: Tensor
    kernel_size: list[int]


def _version(tensor: Tensor) -> int | None:
    """A number that an edit in place changes, where PyTorch keeps one."""
    if torch.compiler.is_compiling() or tensor.is_inference():
        return None
    return private("torch:Tensor._version", "A sparse layer").__get__(tensor)


def _per_axis(name: str, size: _Size, ndim: int) -> list[int]:
    sizes = torch.as_tensor(size).tolist()  # it may also be a NumPy scalar or array
    if isinstance(sizes, list) and len(sizes) != ndim:
        raise InputError(f"a sparse layer's {name!r} is {sizes}, expected {ndim} sizes")
    return sizes if isinstance(sizes, list) else [sizes] * ndim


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
        name: No effect.
        device: The parameters' device.
        dtype: The parameters' type.
        **options: spconv's choices of a GPU algorithm, which have no effect.

    Raises:
        Error: An option is not supported. The message names it.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: _Size = 3,
        stride: _Size = 1,
        padding: _Size = 0,
        dilation: _Size = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: _Size = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        *,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(name)
        refused = {"ndim": ndim not in (2, 3), "groups": groups != 1, "transposed": transposed}
        refused |= {key: value for key, value in options.items() if key not in _GPU_OPTIONS}
        for option, is_set in refused.items():
            if is_set:
                raise Unsupported(f"this {option!r} of {type(self).__name__}")
        self.ndim, self.in_channels, self.out_channels = ndim, in_channels, out_channels
        self.kernel_size = _per_axis("kernel_size", kernel_size, ndim)
        self.stride = _per_axis("stride", stride, ndim)
        self.padding = _per_axis("padding", padding, ndim)
        self.dilation = _per_axis("dilation", dilation, ndim)
        self.groups, self.transposed = groups, transposed
        self.subm, self.inverse, self.indice_key = subm, inverse, indice_key
        self.conv1x1 = set(self.kernel_size) == {1} and (subm or set(self.stride) == {1})
        if self.conv1x1 and not subm and any(self.padding):
            raise Unsupported(f"'padding' on a 1x1 {type(self).__name__}")

        shape = (out_channels, *self.kernel_size, in_channels)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        self.reset_parameters()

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

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        if self.conv1x1:
            # spconv reads this weight's memory as [in, out], so that is what checkpoints hold.
            y = input.features @ self.weight.reshape(self.in_channels, self.out_channels)
            return input.replace_feature(y if self.bias is None else y + self.bias)
        if self.inverse:
            return self._inverse(input)
        table = self._table(input)
        y = sparse_conv(input.features, table.neighbors, self.weight, self.bias)
        if self.subm:
            return input.replace_feature(y)

        pairs = dict(input.indice_dict)
        if self.indice_key is not None:
            pairs[self.indice_key] = _Paired(input, table.neighbors, self.kernel_size)
        shape = Geometry.of(**self._window(input)).output_shape
        return SparseConvTensor(y, table.out_indices, shape, input.batch_size, indice_dict=pairs)

    def _window(self, input: SparseConvTensor) -> dict[str, Any]:
        window = {
            "spatial_shape": input.spatial_shape,
            "kernel_shape": self.kernel_size,
            "dilations": self.dilation,
        }
        return window if self.subm else {**window, "strides": self.stride, "pads": self.padding}

    def _table(self, input: SparseConvTensor) -> _Table:
        """The table that an earlier layer built for these cells and this window, or a new one."""
        window = self._window(input)
        key = tuple(tuple(sizes) for sizes in window.values())
        table, version = input._tables.get(key), _version(input.indices)
        if table is None or table.indices is not input.indices or table.version != version:
            results = sparse_neighbors(input.indices, **window, submanifold=self.subm)
            table = input._tables[key] = _Table(input.indices, version, *results)
        return table

    def _inverse(self, input: SparseConvTensor) -> SparseConvTensor:
        paired = input.indice_dict.get(self.indice_key or "")
        if paired is None or paired.kernel_size != self.kernel_size:
            raise InputError(
                f"{type(self).__name__}: no earlier regular layer has the indice_key "
                f"{self.indice_key!r} and the kernel_size {self.kernel_size}"
            )
        table = _inverse_table(paired.neighbors, paired.source.indices.shape[0])
        result = paired.source.replace_feature(
            sparse_conv(input.features, table, self.weight, self.bias)
        )
        result.indice_dict = input.indice_dict
        return result


def _inverse_table(neighbors: Tensor, rows: int) -> Tensor:
    """`inverse[neighbors[m, t], t] = m`. A neighbour of -1 goes to a row that is then cut off."""
    sites = torch.arange(neighbors.shape[0], dtype=torch.int32, device=neighbors.device)
    blank = neighbors.new_full((rows + 1, neighbors.shape[1]), -1)
    return blank.scatter(0, neighbors.long() + 1, sites[:, None].expand_as(neighbors))[1:]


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
        **options: As for `conv.SparseConvolution`.
    """

    _NDIM: int
    _SUBM: bool

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Size,
        stride: _Size = 1,
        padding: _Size = 0,
        dilation: _Size = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        **options: Any,
    ) -> None:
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
        **options: As for `conv.SparseConvolution`.
    """

    _NDIM: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Size,
        indice_key: str,
        bias: bool = True,
        **options: Any,
    ) -> None:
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
