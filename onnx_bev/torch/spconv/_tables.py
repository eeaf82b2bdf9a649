"""The tables that layers leave on a tensor for later layers."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import torch
from torch import Tensor

from onnx_bev._private_names import private
from onnx_bev.torch._binding.unsupported import unsupported_members
from onnx_bev.torch._functions.sparse import sparse_neighbors
from onnx_bev.torch.spconv._tensor import SparseConvTensor


class Table(NamedTuple):
    indices: Tensor
    """The cells for which it was built."""
    version: int | None
    neighbors: Tensor
    out_indices: Tensor


def _version(tensor: Tensor) -> int | None:
    """A number that an edit in place changes, where PyTorch keeps one."""
    if torch.compiler.is_compiling() or tensor.is_inference():
        return None
    return private("torch:Tensor._version", "A sparse layer").__get__(tensor)


def shared_table(x: SparseConvTensor, window: dict[str, Any], submanifold: bool) -> Table:
    """The table that an earlier layer built for these cells and this window, or a new one."""
    key = tuple(tuple(sizes) for sizes in window.values())
    table, version = x._tables.get(key), _version(x.indices)
    if table is None or table.indices is not x.indices or table.version != version:
        results = sparse_neighbors(x.indices, **window, submanifold=submanifold)
        table = x._tables[key] = Table(x.indices, version, *results)
    return table


def inverse_table(neighbors: Tensor, rows: int) -> Tensor:
    """`inverse[neighbors[m, t], t] = m`. A neighbour of -1 goes to a row that is then cut off."""
    sites = torch.arange(neighbors.shape[0], dtype=torch.int32, device=neighbors.device)
    blank = neighbors.new_full((rows + 1, neighbors.shape[1]), -1)
    return blank.scatter(0, neighbors.long() + 1, sites[:, None].expand_as(neighbors))[1:]


@unsupported_members("indice_pairs", "indice_pair_num", "algo", "voxel_num")
@dataclasses.dataclass(eq=False)
class IndiceData:
    """What a layer leaves under its `indice_key`. The names are spconv's, but for the last two."""

    indices: Tensor
    out_indices: Tensor
    spatial_shape: list[int]
    out_spatial_shape: list[int]
    is_subm: bool
    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    neighbors: Tensor
    input_tables: dict[Any, Table]
