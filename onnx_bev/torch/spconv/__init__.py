"""A stand-in for `spconv.pytorch`: `import onnx_bev.torch.spconv as spconv`.

It has the submanifold, regular, inverse and max pooling layers in 2D and 3D. They take spconv's
arguments and state dicts, run on any CPU, and export as our nodes. spconv's submodules and its
other names can be imported. What we lack raises an error with its name when it is used.
"""

from __future__ import annotations

from typing import Any

from onnx_bev.torch.spconv import _modules, _names, conv, pool
from onnx_bev.torch.spconv._modules import SparseModule, SparseSequential
from onnx_bev.torch.spconv._sums import sparse_add
from onnx_bev.torch.spconv._tensor import SparseConvTensor
from onnx_bev.torch.spconv._voxels import PointToVoxel, gather_features_by_pc_voxel_id
from onnx_bev.torch.spconv.conv import (
    ConvAlgo,
    SparseConv2d,
    SparseConv3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
)
from onnx_bev.torch.spconv.pool import SparseMaxPool2d, SparseMaxPool3d

__all__ = [
    "ConvAlgo",
    "PointToVoxel",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "conv",
    "gather_features_by_pc_voxel_id",
    "sparse_add",
]

_OURS = {name: globals()[name] for name in __all__} | {
    "IndiceData": conv.IndiceData,
    "SparseConvolution": conv.SparseConvolution,
    "SparseMaxPool": pool.SparseMaxPool,
    "is_sparse_conv": conv.is_sparse_conv,
    "is_spconv_module": _modules.is_spconv_module,
    "sparse_add_hash_based": sparse_add,
}
_names.add_submodules(_OURS)


def __getattr__(name: str) -> Any:
    return _names.look_up(_OURS, "", name)
