"""Adding sparse tensors whose cells differ."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from onnx_bev._errors import InputError
from onnx_bev.torch._binding.apply import assume_some_rows, is_eager
from onnx_bev.torch._functions.scatter import distinct_rows
from onnx_bev.torch.spconv._tensor import SparseConvTensor, require_a_row_per_cell


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Add tensors cell by cell. A cell that one of them lacks counts as zero there.

    Args:
        *tens: Tensors on the same grid, with the same channels.

    Returns:
        The sum, on every cell that any of them has, sorted.

    Raises:
        InputError: The grids or the channels differ.
    """
    _require_alike(tens)
    first = tens[0]
    all_indices = torch.cat([tensor.indices for tensor in tens])
    indices, rows = distinct_rows(all_indices)
    assume_some_rows(indices)

    # Not `index_add`: it exports as ScatterND, whose threads race on a repeated row in onnxruntime.
    features = first.features.new_zeros(indices.shape[0], first.features.shape[1])
    start = 0
    for tensor in tens:
        stop = start + tensor.indices.shape[0]
        targets = rows[start:stop, None].expand_as(tensor.features)
        features = features.scatter_add(0, targets, tensor.features)
        start = stop

    result = SparseConvTensor(features, indices, first.spatial_shape, first.batch_size)
    if is_eager():  # a graph cannot choose by its data
        # As in spconv, inverse layers can go on from a term that has all the cells.
        for tensor in tens:
            if tensor.indices.shape == indices.shape:
                result.indice_dict.update(tensor.indice_dict)
    return result


def _require_alike(tensors: Sequence[SparseConvTensor]) -> None:
    if not tensors:
        raise InputError("sparse_add: there is nothing to add")
    if not is_eager():
        return
    for tensor in tensors:
        require_a_row_per_cell("sparse_add", tensor)
        if (tensor.indices < 0).any():
            raise InputError("sparse_add: 'indices' has a negative coordinate")
    shapes = [[int(x.batch_size), *x.spatial_shape, x.features.shape[1]] for x in tensors]
    if any(shape != shapes[0] for shape in shapes):
        raise InputError(f"sparse_add: the batch sizes, grids and channels differ: {shapes}")
