"""DrivingSDK's functions that are plain PyTorch, in forms that export."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from onnx_bev._errors import InputError
from onnx_bev.torch._binding.apply import as_size, is_eager, require
from onnx_bev.torch._functions.scatter import first_to_reach, voxel_of_each


def hypot(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y).sqrt()


def npu_add_relu(x: Tensor, y: Tensor) -> Tensor:
    return (x + y).relu()


def npu_fused_bias_leaky_relu(
    x: Tensor, bias: Tensor, negative_slope: float = 0.2, scale: float = 2**0.5
) -> Tensor:
    by_channel = bias.to(x.dtype).reshape(-1, *[1] * (x.dim() - 2))
    return functional.leaky_relu(x + by_channel, negative_slope) * scale


def npu_max_pool2d(x: Tensor, kernel_size: int, stride: int, padding: int) -> Tensor:
    return functional.max_pool2d(x, kernel_size, stride, padding)


def npu_batch_matmul(projection_mat: Tensor, pts_extend: Tensor) -> Tensor:
    """Matrices times columns `[..., K, 1]`."""
    return (projection_mat * pts_extend.transpose(-1, -2)).sum(-1, keepdim=True)


def npu_index_select(feature: Tensor, dim: int, index: Tensor) -> Tensor:
    return feature.index_select(dim, index)


def npu_unique(input_tensor: Tensor) -> Tensor:
    return torch.unique(input_tensor)


def grid_sampler2d_v2(
    input_tensor: Tensor,
    grid_tensor: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    return functional.grid_sample(input_tensor, grid_tensor, mode, padding_mode, align_corners)


def grid_sampler3d_v1(
    features: Tensor,
    grid: Tensor,
    interpolation: str = "bilinear",
    padding: str = "zeros",
    align: bool = True,
) -> Tensor:
    return functional.grid_sample(features, grid, interpolation, padding, align)


def unique_voxel(voxels: Tensor) -> tuple[int, Tensor, Tensor, Tensor, Tensor]:
    """The number of distinct values, the values, where each starts in the sorted order, that order,
    and each value's first place. So 7, 3, 7 gives 2, [3, 7], [0, 1], [1, 0, 2] and [1, 0].
    """
    require("unique_voxel", "voxels", voxels, "N")
    _refuse_outside("unique_voxel", "voxels", voxels, None)
    values, counts = torch.unique(voxels, return_counts=True)
    starts = counts.cumsum(0) - counts
    places = torch.arange(voxels.shape[0], device=voxels.device)
    sorted_places = voxel_of_each(torch.stack([voxels.long(), places], 1))
    order = places.scatter(0, sorted_places, places)
    return values.shape[0], values, starts.int(), order.int(), order[starts].int()


def _refuse_outside(function: str, name: str, index: Tensor, size: int | None) -> None:
    if not is_eager():
        return
    is_outside = (index < 0) if size is None else (index < 0) | (index >= size)
    if is_outside.any():
        expected = "at least 0" if size is None else f"from 0 to {size - 1}"
        raise InputError(f"{function}: {name!r} has {index[is_outside][0]}, expected {expected}")


def _start(
    function: str,
    src: Tensor,
    index: Tensor,
    out: Tensor | None,
    dim: int,
    dim_size: Any,
    fill: float,
) -> tuple[Tensor, Tensor]:
    """What a scatter starts from, and the place along `dim` of each element of `src`."""
    if is_eager() and index.shape != src.shape[: index.dim()]:
        found, expected = list(index.shape), list(src.shape)
        raise InputError(f"{function}: 'index' has shape {found}, expected a start of {expected}")
    _refuse_outside(function, "index", index, dim_size if out is None else out.shape[dim])
    index = index.long()
    places = index[(..., *[None] * (src.dim() - index.dim()))].expand_as(src)
    if out is not None:
        return out, places
    shape: list[Any] = list(src.shape)
    ends = torch.cat([index.new_zeros(1), index.flatten() + 1])
    shape[dim] = as_size(ends.max()) if dim_size is None else dim_size
    return src.new_full(shape, fill), places


def _delivered(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else out.copy_(result)


def scatter_add(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim: int = 0, dim_size: int | None = None
) -> Tensor:
    start, places = _start("scatter_add", src, index, out, dim, dim_size, 0)
    return _delivered(start.scatter_add(dim, places, src), out)


def scatter_mean(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim: int = 0, dim_size: int | None = None
) -> Tensor:
    """As in `torch_scatter`, a value in `out` adds to the sum and not to the count."""
    start, places = _start("scatter_mean", src, index, out, dim, dim_size, 0)
    counts = torch.zeros_like(start).scatter_add(dim, places, torch.ones_like(src))
    return _delivered(start.scatter_add(dim, places, src) / counts.clamp(min=1), out)


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor[:, None] if tensor.dim() == 1 else tensor.flatten(1)


def scatter_max(
    updates: Tensor, indices: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The maxima along axis 0, and the int32 row of each. Where no row gives it, that is N.

    A place that no index names holds 0, or its value in `out`.
    """
    require("scatter_max", "indices", indices, "N")
    start, places = _start("scatter_max", updates, indices, out, 0, None, -math.inf)
    maxima = start.scatter_reduce(0, places, updates.detach(), "amax")
    rows = first_to_reach(_as_matrix(maxima), _as_matrix(updates), indices.long())
    rows = rows.reshape(maxima.shape)

    # Taking the winners by their rows gives each the whole gradient, as upstream does in a tie.
    padded = torch.cat([updates, updates.new_zeros(1, *updates.shape[1:])])
    unreached = torch.where(maxima == -math.inf, 0, maxima)
    result = torch.where(rows < updates.shape[0], padded.gather(0, rows), unreached)
    return _delivered(result, out), rows.int()
