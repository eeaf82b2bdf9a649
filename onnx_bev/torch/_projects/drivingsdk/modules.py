"""The modules of `mx_driving` and `torch_npu`, made as they are imported."""

from __future__ import annotations

import importlib
import site
import sys
import traceback
from typing import Any

import torch

from onnx_bev.torch._adapt.project import Contents, is_checkout_code
from onnx_bev.torch._binding.unsupported import unsupported_class, unsupported_function
from onnx_bev.torch._projects.drivingsdk import devices, names, npu

_PACKAGES_OF_MODULES = ("mx_driving.ops", "mx_driving.modules")
"""Each name in these is a module, as in `mx_driving.ops.knn.knn`."""
_SUBMODULES = {
    "mx_driving": [
        *("common", "detection", "fused", "point", "preprocess", "spconv"),
        *("_C", "dataset", "modules", "ops", "patcher"),
    ],
    "torch_npu": ["contrib", "npu", "optim", "profiler", "utils"],
    "torch_npu.contrib": ["transfer_to_npu"],
    "torch_npu.npu": ["amp", "utils"],
    "torch_npu.npu.amp": ["autocast_mode"],
}
_WITHOUT_FUNCTIONS = ("mx_driving._C", "mx_driving.dataset", *_PACKAGES_OF_MODULES)

_makes_torch_npu = False


def contents_of(module: str, is_found: bool) -> Contents | None:
    """What stands in for a module. An installed `torch_npu` is left as it is."""
    global _makes_torch_npu
    if module == "torch_npu":
        _makes_torch_npu = not is_found and not _is_asked_by_a_library()
    if module.startswith("torch_npu") and not _makes_torch_npu:
        return None
    return _package(module, _members(module))


def after_import(module: str) -> None:
    """Importing these changes PyTorch, as importing the real ones does."""
    if module == "mx_driving":
        importlib.import_module("torch_npu.contrib.transfer_to_npu")
    elif module == "torch_npu" and _makes_torch_npu:
        devices.redirect_npu()
        vars(torch)["npu"] = sys.modules["torch.npu"] = importlib.import_module("torch_npu.npu")
        sys.modules["torch.npu.amp"] = importlib.import_module("torch_npu.npu.amp")
    elif module == "torch_npu.contrib.transfer_to_npu" and _makes_torch_npu:
        devices.redirect_cuda()


def _is_asked_by_a_library() -> bool:
    """MMEngine and others try to import `torch_npu` on any machine. They must find it absent."""
    installed = (*site.getsitepackages(), site.getusersitepackages())
    for frame, _ in traceback.walk_stack(sys._getframe()):
        asker = frame.f_globals.get("__name__", "")
        if frame.f_code is after_import.__code__:
            return False
        if asker.partition(".")[0] not in ("importlib", "onnx_bev"):
            return frame.f_code.co_filename.startswith(installed) and not is_checkout_code(asker)
    return False


def _members(module: str) -> Contents:
    if module.startswith("torch_npu"):
        return npu.MEMBERS.get(module, {})
    if module.startswith("mx_driving.patcher"):
        return names.PATCHER
    # Upstream has most functions under three paths. Here every such module has all of them.
    return {} if module in _WITHOUT_FUNCTIONS else names.PROVIDED


def _package(module: str, members: Contents) -> Contents:
    """A package with these members and its submodules. Any other name raises when it is used."""

    def look_up(name: str) -> Any:
        is_submodule = name in _SUBMODULES.get(module, ())
        if name.startswith("_") and not is_submodule:
            raise AttributeError(name)
        if is_submodule or module in _PACKAGES_OF_MODULES:
            return importlib.import_module(f"{module}.{name}")
        return _refusal(f"{module}.{name}")

    return {**members, "__path__": [], "__getattr__": look_up}


def _refusal(name: str) -> Any:
    """A class may be a base class, or an autograd.Function whose `apply` is called."""
    refuse = unsupported_function(name)
    last_part = name.rpartition(".")[2]
    if not last_part[0].isupper():
        return refuse
    return type(last_part, (unsupported_class(name),), {"apply": staticmethod(refuse)})
