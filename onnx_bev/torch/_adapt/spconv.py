"""Putting our layers in the place of `spconv.pytorch`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from onnx_bev import functional
from onnx_bev._opdef import Array
from onnx_bev.torch import spconv as ours
from onnx_bev.torch.spconv._names import SUBMODULES, empty_package

_MODULES = {
    "spconv.pytorch": ours,
    **{f"spconv.pytorch.{name}": sys.modules[f"{ours.__name__}.{name}"] for name in SUBMODULES},
}


class _VoxelGenerator:
    """spconv 1.x's class, which OpenPCDet's data processor prefers to that of spconv 2.

    That one allocates every cell of the grid, which is over 12 GB for Argoverse 2.
    """

    def __init__(
        self,
        voxel_size: Sequence[float],
        point_cloud_range: Sequence[float],
        max_num_points: int,
        max_voxels: int = 20000,
    ) -> None:
        self._arguments = voxel_size, point_cloud_range, max_num_points, max_voxels

    def generate(self, points: Array) -> tuple[Array, ...]:
        return functional.voxelization(points, *self._arguments)


def _add_module(name: str, **contents: Any) -> ModuleType:
    module = empty_package(name)
    vars(module).update(contents)
    sys.modules[name] = module
    return module


def replace_spconv() -> list[str]:
    """Return the modules replaced. The rest of the package stays, if it is installed."""
    if "spconv" not in sys.modules and importlib.util.find_spec("spconv") is None:
        _add_module(
            "spconv",
            __version__="2.3.8",  # callers choose their code by it
            constants=_add_module("spconv.constants"),
            utils=_add_module("spconv.utils"),
        )
    vars(importlib.import_module("spconv.utils")).setdefault("VoxelGenerator", _VoxelGenerator)
    # spconv 1.x had its layers at the top, as in `spconv.SubMConv3d`, and older forks ask there.
    layers = {name: getattr(ours, name) for name in ours.__all__}
    top = vars(importlib.import_module("spconv"))
    top.update({**layers, **top, "pytorch": ours})
    sys.modules.update(_MODULES)
    return list(_MODULES)
