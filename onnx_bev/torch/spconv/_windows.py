"""What convolution and pooling share: the cells that a window gives, and the note left of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from onnx_bev._errors import InputError
from onnx_bev._ops.sparse_neighbors.geometry import Geometry
from onnx_bev.torch.spconv._tables import IndiceData, shared_table
from onnx_bev.torch.spconv._tensor import SparseConvTensor

Size = int | Sequence[int]


class Layer(Protocol):
    kernel_size: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    subm: bool
    indice_key: str | None


def per_axis(name: str, size: Size, ndim: int) -> list[int]:
    sizes = torch.as_tensor(size).tolist()  # it may also be a NumPy scalar or array
    if isinstance(sizes, list) and len(sizes) != ndim:
        raise InputError(f"a sparse layer's {name!r} is {sizes}, expected {ndim} sizes")
    return sizes if isinstance(sizes, list) else [sizes] * ndim


def _window(layer: Layer, input: SparseConvTensor) -> dict[str, Any]:
    window = {
        "spatial_shape": input.spatial_shape,
        "kernel_shape": layer.kernel_size,
        "dilations": layer.dilation,
    }
    return window if layer.subm else {**window, "strides": layer.stride, "pads": layer.padding}


def through_window(
    layer: Layer, input: SparseConvTensor, features_from: Callable[[Tensor], Tensor]
) -> SparseConvTensor:
    """A layer's result. `features_from(neighbors)` makes its features from the window's table."""
    window = _window(layer, input)
    table = shared_table(input, window, layer.subm)
    result = input.replace_feature(features_from(table.neighbors))
    if not layer.subm:
        result.indices, result._tables = table.out_indices, {}
        result.spatial_shape = list(Geometry.of(**window).output_shape)

    result.indice_dict = dict(input.indice_dict)
    reuses_key = layer.subm and layer.indice_key in input.indice_dict
    if layer.indice_key is not None and not reuses_key:
        result.indice_dict[layer.indice_key] = IndiceData(
            indices=input.indices,
            out_indices=result.indices,
            spatial_shape=list(input.spatial_shape),
            out_spatial_shape=list(result.spatial_shape),
            is_subm=layer.subm,
            ksize=layer.kernel_size,
            stride=layer.stride,
            padding=layer.padding,
            dilation=layer.dilation,
            neighbors=table.neighbors,
            input_tables=input._tables,
        )
    return result
