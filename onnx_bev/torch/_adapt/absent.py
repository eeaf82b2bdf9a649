"""What upstream's projects expect of a machine, and this one may lack.

They import the packages of every data set that they know, and ones that need a GPU. They call
`.cuda()`, compile kernels as they are imported, and use names that NumPy has dropped. A mock in
`sys.modules` would make other libraries think that a package is installed. So only a checkout's own
modules get an `import` that makes up for an absent package. It also gives them our `torch_scatter`.
"""

from __future__ import annotations

import ast
import builtins
import functools
import importlib.util
import inspect
import linecache
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import numpy as np
import torch

from onnx_bev._errors import Error
from onnx_bev.torch._adapt import extensions, torch_scatter, torchvision
from onnx_bev.torch._adapt.project import is_checkout_code

_NOT_NEEDED_TO_DETECT = {
    *("av2", "lyft_dataset_sdk", "nuimages", "nuscenes", "pandaset", "waymo_open_dataset"),
    *("cv2", "kornia", "pandas", "pyquaternion", "SharedArray", "skimage", "tensorflow"),
    *("torch_scatter", "torchvision", "trimesh"),
    *("ipdb", "IPython", "mayavi", "open3d", "prettytable", "seaborn", "tensorboardX", "wandb"),
    *("detectron2", "fvcore", "plyfile", "pytorch3d", "sklearn", "traitlets"),
}
_NEED_A_GPU = {
    *("apex", "causal_conv1d", "cuda", "cumm", "cupy", "deepspeed", "flash_attn", "mamba_ssm"),
    *("MinkowskiEngine", "nvidia", "nvtx", "pycuda", "pynvml", "tensorrt", "torch2trt"),
    *("torch_tensorrt", "torchex", "torchsparse", "triton", "xformers"),
}
_COMPILERS = {"numba.cuda": ("jit",), "torch.utils.cpp_extension": ("load", "load_inline")}
_MOVED = {"numba.errors": "numba.core.errors"}
_NUMPY_ALIASES = {"float": float, "int": int, "long": int, "object": object}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **torchvision.FUNCTIONS,
    # Modules pick their classes' colours as they are imported. No result depends on those.
    "seaborn.color_palette": lambda palette=None, n_colors=10: [(0.5, 0.5, 0.5)] * n_colors,
}
"""Those that an absent package has all the same."""


def _is_checkouts(frame: FrameType) -> bool:
    return is_checkout_code(frame.f_globals.get("__name__", ""))


def _is_being_imported(frame: FrameType) -> bool:
    """Whether a checkout's statement runs outside any function."""
    return _is_checkouts(frame) and not frame.f_code.co_flags & inspect.CO_OPTIMIZED


class _Absent(type):
    """Anything in an absent package. As a class, it can be a base class or an annotation."""

    _why: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        path = f"{cls.__name__}.{name}"
        return _FUNCTIONS.get(path) or _absent(path, cls._why)

    def __getitem__(cls, key: Any) -> _Absent:
        """A GPU kernel is launched as `kernel[grid](...)`."""
        return cls

    def __iter__(cls) -> NoReturn:
        """Python would otherwise go through `__getitem__` for ever."""
        raise Error(f"{cls.__name__} was used, but {cls._why}")

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        """An import goes on past `@triton.jit` or `LOG = tensorrt.Logger()`. A function stops."""
        if _is_being_imported(sys._getframe(1)):
            return cls
        name = cls.__mro__[-2].__name__  # the last is `object`
        raise Error(f"{name} was called, but {cls._why}")


def _absent(name: str, why: str) -> _Absent:
    return _Absent(name, (), {"_why": why})


def _is_optional(importer: FrameType) -> bool:
    """Whether the running `import` is in a `try`, so that the code has a way without it."""
    tree = ast.parse("".join(linecache.getlines(importer.f_code.co_filename)))
    tried = (part for node in ast.walk(tree) if isinstance(node, ast.Try) for part in node.body)
    return any(part.lineno <= importer.f_lineno <= (part.end_lineno or 0) for part in tried)


def _make_up(name: str, fromlist: Sequence[str], importer: FrameType) -> Any | None:
    """What an `import` of an absent package gives, or None if the package is really needed."""
    package = name.partition(".")[0]
    imported = name if fromlist else package
    if package in _NOT_NEEDED_TO_DETECT:
        return _absent(imported, f"{package} is not installed")
    if package in _NEED_A_GPU:
        return None if _is_optional(importer) else _absent(imported, f"{package} needs a GPU")
    file = Path(importer.f_code.co_filename)
    if not extensions.is_unbuilt_package(name, file):
        return None
    if name != package:  # as in `import pointnet2._ext`
        why = "it is compiled code, which onnx_bev does not have"
        made_up = _absent(imported, why)
        setattr(made_up, name.rpartition(".")[2], _absent(name, why))
        return made_up
    spec = extensions.stand_in_spec(name, extensions.recognise(name, [file.parent]))
    module = importlib.util.module_from_spec(spec)
    assert spec.loader is not None
    spec.loader.exec_module(module)
    return module


def _unless_a_checkout_calls(name: str, compiler: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(compiler)
    def compile_for_others(*args: Any, **kwargs: Any) -> Any:
        if _is_checkouts(sys._getframe(1)):
            return _absent(f"{name}(...)", "onnx_bev compiles none of a project's kernels")
        return compiler(*args, **kwargs)

    return compile_for_others


@functools.cache
def _stop_compiling(module_name: str) -> None:
    module = sys.modules[module_name]
    for name in _COMPILERS[module_name]:
        stopped = _unless_a_checkout_calls(f"{module_name}.{name}", getattr(module, name))
        setattr(module, name, stopped)


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
) -> Any:
    importer, name = sys._getframe(1), _MOVED.get(name, name)

    def import_or_make_up() -> Any:
        try:
            return builtins.__import__(name, globals, locals, fromlist, level)
        except ModuleNotFoundError as error:
            is_this_package = not level and error.name == name.partition(".")[0]
            made_up = _make_up(name, fromlist, importer) if is_this_package else None
            if made_up is None:
                raise
            return made_up

    if name == "torch_scatter" and not level:
        return torch_scatter.module(import_or_make_up)
    module = import_or_make_up()
    for compiler in _COMPILERS:
        if compiler in sys.modules:
            _stop_compiling(compiler)
    return module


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
        is_answered = name in _NUMPY_ALIASES and _is_checkouts(sys._getframe(1))
        return _NUMPY_ALIASES[name] if is_answered else refuse(name)

    np.__getattr__ = numpy_attribute  # type: ignore[method-assign]
