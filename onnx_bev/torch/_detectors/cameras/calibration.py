"""Putting the file's calibration inputs where upstream's pipeline puts its matrices.

A pipeline adapts a matrix to its resizing and cropping by multiplying from the left: the network
gets `A @ cam2img`. So the same pipeline, run with the identity for every matrix, gives `A`.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from onnx_bev.torch._adapt.project import is_checkout_code
from onnx_bev.torch._export.modes import tensors_in


class Matrix(enum.Enum):
    CAM2IMG = enum.auto()
    CAM2FRAME = enum.auto()
    FRAME2CAM = enum.auto()
    FRAME2IMG = enum.auto()


def _matrices(cam2img: Tensor, cam2frame: Tensor) -> dict[Matrix, Tensor]:
    """Each is float64 `[N, 4, 4]`."""
    corner = torch.diag(torch.tensor([0, 0, 0, 1.0]))
    intrinsics = (functional.pad(cam2img, (0, 1, 0, 1)) + corner).double()
    frame2cam = torch.inverse(cam2frame.double())
    return {
        Matrix.CAM2IMG: intrinsics,
        Matrix.CAM2FRAME: cam2frame.double(),
        Matrix.FRAME2CAM: frame2cam,
        Matrix.FRAME2IMG: intrinsics @ frame2cam,
    }


def _adapted(for_identity: Any, matrices: Tensor) -> Tensor:
    """`for_identity` is a tensor, an array or lists, for all cameras or for a single one."""
    adapting = np.array(
        for_identity.tolist() if isinstance(for_identity, Tensor) else for_identity, np.float64
    )
    size = adapting.shape[-1]
    product = torch.from_numpy(adapting) @ matrices[:, :size, :size]
    dtype = for_identity.dtype if isinstance(for_identity, Tensor) else torch.float64
    return product.reshape(adapting.shape).to(dtype)


def calibrated(
    batch: Mapping[str, Any], keys: Mapping[str, Matrix], cam2img: Tensor, cam2frame: Tensor
) -> dict[str, Any]:
    """The matrices under these keys, for a batch that was loaded with the identity for each."""
    matrices = _matrices(cam2img, cam2frame)
    return {key: _adapted(batch[key], matrices[keys[key]]) for key in keys if key in batch}


def _stacked(data: Any) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(item) for item in data])
    return data.clone() if isinstance(data, Tensor) else torch.tensor(np.asarray(data))


def _in_float32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """onnxruntime has the functions of angles only for that type."""
    return lambda *tensors: function(*(item.float() for item in tensors)).to(tensors[0].dtype)


_AS_TENSORS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(["array", "asarray", "stack"], _stacked),
    "arctan2": _in_float32(lambda y, x: torch.atan2(y, x)),
    "cos": _in_float32(torch.cos),
    "inv": lambda matrix: torch.inverse(matrix),
    "sin": _in_float32(torch.sin),
    "sqrt": torch.sqrt,
}


class _NumPyForTensors:
    """NumPy, except that a few of its functions give a tensor if they are given one."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name == "linalg":
            return _NumPyForTensors(np.linalg)
        if name in _AS_TENSORS:
            return functools.partial(self._call, name)
        return getattr(self._module, name)

    def _call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        has_floats = any(tensor.is_floating_point() for tensor in tensors_in(args))
        takes_tensors = has_floats and not kwargs and len(args) == 1 + (name == "arctan2")
        return (_AS_TENSORS[name] if takes_tensors else getattr(self._module, name))(
            *args, **kwargs
        )


@contextlib.contextmanager
def numpy_keeping_tensors() -> Iterator[None]:
    """Networks pass their calibration through NumPy, as in `np.array(meta["cam2img"])`."""
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if is_checkout_code(name) and vars(module).get("np") is np:
                stack.enter_context(mock.patch.object(module, "np", _NumPyForTensors(np)))
        yield
