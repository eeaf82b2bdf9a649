"""What upstream's projects expect of a machine, and this one may lack.

They import the packages of every data set that they know, call `.cuda()`, and use names that NumPy
has dropped. A mock in `sys.modules` would make other libraries think that a package is installed.
So only those projects' own modules get an `import` that makes up for an absent package. It also
gives them our `torch_scatter`.
"""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from onnx_bev._errors import Error
from onnx_bev.torch._adapt import torch_scatter
from onnx_bev.torch._adapt.project import project_of

_NOT_NEEDED_TO_DETECT = {
    *("av2", "lyft_dataset_sdk", "nuimages", "nuscenes", "pandaset", "waymo_open_dataset"),
    *("cv2", "kornia", "pandas", "pyquaternion", "SharedArray", "skimage", "tensorflow"),
    *("torch_scatter", "torchvision", "trimesh"),
}
_NUMPY_ALIASES = {"float": float, "int": int, "long": int, "object": object}


def is_eased(module_name: str) -> bool:
    """Whether a module belongs to a project whose imports this module makes up for."""
    project = project_of(module_name)
    return project is not None and bool(project.install)


def how_to_install(module_name: str) -> str:
    """Advice for the project that a module belongs to."""
    project = project_of(module_name)
    assert project is not None
    return (
        f"Install what your fork or your modules add. For what {project.package} itself needs, "
        f"run this in onnx_bev's folder: {project.install}"
    )


class _Absent(type):
    """Anything in an absent package. As a class, it can be a base class or an annotation."""

    def __getattr__(cls, name: str) -> _Absent:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Absent(f"{cls.__name__}.{name}", (), {})

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        name = cls.__mro__[-2].__name__  # the last is `object`
        raise Error(f"{name} was called, but {name.partition('.')[0]} is not installed")


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
) -> Any:
    real = functools.partial(_import_or_make_up, name, globals, locals, fromlist, level)
    return torch_scatter.module(real) if name == "torch_scatter" and not level else real()


def _import_or_make_up(
    name: str, globals: Any, locals: Any, fromlist: Sequence[str], level: int
) -> Any:
    package = name.partition(".")[0]
    try:
        return builtins.__import__(name, globals, locals, fromlist, level)
    except ModuleNotFoundError as error:
        if level or error.name != package:  # it is about a module further down
            raise
        if package in _NOT_NEEDED_TO_DETECT:
            return _Absent(name if fromlist else package, (), {})
        if is_eased(importer := (globals or {}).get("__name__", "")):
            error.msg = f"{error.msg}. {how_to_install(importer)}"
        raise


def builtins_for_a_project() -> dict[str, Any]:
    """A module's `__builtins__`, from which its `import` statements take their function."""
    return {**vars(builtins), "__import__": _import}


def stay_on_the_cpu(self: Any, *args: Any, **kwargs: Any) -> Any:
    return self


def provide() -> None:
    """Call this once."""
    if not torch.cuda.is_available():
        torch.Tensor.cuda = torch.nn.Module.cuda = stay_on_the_cpu  # type: ignore[method-assign]
    refuse = np.__getattr__

    def numpy_attribute(name: str) -> Any:
        asker = sys._getframe(1).f_globals.get("__name__", "")
        return _NUMPY_ALIASES[name] if name in _NUMPY_ALIASES and is_eased(asker) else refuse(name)

    np.__getattr__ = numpy_attribute  # type: ignore[method-assign]
