"""Keeping on the CPU whatever a model puts on an NPU.

Plain PyTorch refuses the name "npu". A function mode sees each call before PyTorch reads its
device, so it can put "cpu" there. Like any mode, it holds for one thread: the one that imported.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn

from onnx_bev._private_names import private
from onnx_bev.torch._adapt.absent import stay_on_the_cpu
from onnx_bev.torch._export.modes import Call, Mode
from onnx_bev.torch._projects.drivingsdk.npu import DEVICE_FUNCTIONS

_DEVICE_SLOTS = {"to": 1, "_parse_to": 0}
"""Where a device is given by position. `Module.to` reads its arguments with the second."""
_BEFORE_PYTORCHS_OWN = 11
"""The priority of our reader of a checkpoint's devices. That for the CPU has 10, and CUDA's 20."""

_redirected: set[str] = set()
"""The types of device that mean the CPU."""


def _is_redirected(device: Any) -> bool:
    if type(device) is int:  # a bare number names the machine's accelerator
        return not torch.cuda.is_available()
    return isinstance(device, str | torch.device) and str(device).partition(":")[0] in _redirected


def _device(type: Any = None, *index: Any, **by_name: Any) -> torch.device:
    """`torch.device`. A "cuda" one stays, since PyTorch makes such to compare others with."""
    kind = by_name.pop("device", type)
    is_ours = _is_redirected(kind) and not str(kind).startswith("cuda")
    return torch.device("cpu") if is_ours else torch.device(kind, *index, **by_name)


class _OnTheCpu(Mode):
    def handle(self, call: Call) -> Any:
        args, kwargs = list(call.args), dict(call.kwargs)
        if call.function is torch.device:
            return _device(*args, **kwargs)
        if _is_redirected(kwargs.get("device")):
            kwargs["device"] = "cpu"
        slot = _DEVICE_SLOTS.get(call.name, len(args))
        if slot < len(args) and _is_redirected(args[slot]):
            args[slot] = "cpu"
        return call.function(*args, **kwargs)


def _enter_for_good(mode: Mode) -> None:
    """Put it under the modes that are in force, since each `with` takes the top one off again.

    Only the mode of `torch.set_default_device` stays below it, since that insists on the bottom.
    """
    feature = "Standing in for torch_npu"
    in_force = private("torch.overrides:_get_current_function_mode_stack", feature)()
    defaults = private("torch:_GLOBAL_DEVICE_CONTEXT", feature)
    others = [item for item in in_force if item is not getattr(defaults, "device_context", None)]
    for _ in others:
        private("torch.overrides:_pop_mode", feature)()
    for item in (mode, *others):
        private("torch.overrides:_push_mode", feature)(item)


def _load_on_the_cpu(storage: Any, location: str) -> Any:
    """For `torch.load`, which has read the storage into memory. None leaves it to PyTorch."""
    return storage if _is_redirected(location) else None


def _turn_off_autocast_for_the_npu() -> None:
    """No mode sees `torch.autocast("npu")`."""
    start = torch.autocast.__init__

    @functools.wraps(start)
    def start_on_the_cpu(self: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        if device_type == "npu":
            return start(self, "cpu", enabled=False)
        return start(self, device_type, *args, **kwargs)

    torch.autocast.__init__ = start_on_the_cpu  # type: ignore[method-assign]


def redirect_npu() -> None:
    """What `import torch_npu` does here."""
    if _redirected:
        return
    _redirected.add("npu")
    Tensor.npu = nn.Module.npu = stay_on_the_cpu  # type: ignore[attr-defined]
    Tensor.is_npu = False  # type: ignore[attr-defined]
    torch.serialization.register_package(_BEFORE_PYTORCHS_OWN, lambda _: None, _load_on_the_cpu)
    _turn_off_autocast_for_the_npu()
    _enter_for_good(_OnTheCpu())


def redirect_cuda() -> None:
    """What importing `transfer_to_npu` does here. Upstream, it sends CUDA's calls to the NPU."""
    if not torch.cuda.is_available():
        _redirected.add("cuda")
        vars(torch.cuda).update(DEVICE_FUNCTIONS)
