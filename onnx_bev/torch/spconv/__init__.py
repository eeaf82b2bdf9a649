"""A stand-in for `spconv.pytorch`: `import onnx_bev.torch.spconv as spconv`.

It has the submanifold, regular and inverse layers in 2D and 3D. They take the arguments and the
state dicts of spconv 2.2 and later, run on any CPU, and export as our nodes. spconv's other layers
can be imported, and raise an error with their name when they are made.
"""

from __future__ import annotations

from typing import Any

from onnx_bev.torch._unsupported import unsupported_class
from onnx_bev.torch.spconv import conv
from onnx_bev.torch.spconv._modules import SparseModule, SparseSequential
from onnx_bev.torch.spconv._tensor import SparseConvTensor
from onnx_bev.torch.spconv.conv import (
    ConvAlgo,
    SparseConv2d,
    SparseConv3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
)

__all__ = [
    "ConvAlgo",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "conv",
]

_UNSUPPORTED = {
    *(
        f"{kind}{rank}d"
        for kind in ("SparseConv", "SparseInverseConv", "SubMConv")
        for rank in "14"
    ),
    *(f"{kind}{rank}d" for kind in ("SparseConvTranspose", "SparseMaxPool") for rank in "1234"),
    *(f"SparseAvgPool{rank}d" for rank in "123"),
    *("SparseGlobalAvgPool", "SparseGlobalMaxPool", "AddTable", "ConcatTable", "JoinTable"),
    *("Identity", "RemoveGrid", "SparseBatchNorm", "SparseIdentity", "SparseReLU", "ToDense"),
}


def __getattr__(name: str) -> Any:
    if name in _UNSUPPORTED:
        return unsupported_class(f"spconv.pytorch.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
