"""The parts of `torch_npu` that only set a device up. They do nothing here."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from onnx_bev.torch._adapt.project import Contents


def do_nothing(*args: Any, **kwargs: Any) -> None:
    return None


def _autocast(*args: Any, **kwargs: Any) -> torch.autocast:
    """The CPU computes in float32."""
    return torch.autocast("cpu", enabled=False)


def _leave_undecorated(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """For both `@custom_fwd` and `@custom_fwd(cast_inputs=...)`."""
    return function or _leave_undecorated


def _gradient_scaler(*args: Any, **kwargs: Any) -> torch.GradScaler:
    return torch.GradScaler("cpu", enabled=False)


DEVICE_FUNCTIONS = {
    "current_device": lambda: 0,
    "set_device": lambda device: None,
    "synchronize": lambda device=None: None,
}
"""Those that raise in `torch.cuda` without a GPU. PyTorch's compiler needs them to be distinct."""

_MIXED_PRECISION = {
    "autocast": _autocast,
    "custom_bwd": _leave_undecorated,
    "custom_fwd": _leave_undecorated,
    "GradScaler": _gradient_scaler,
}
_SETTERS = ("empty_cache", "manual_seed", "manual_seed_all", "set_compile_mode", "set_option")

MEMBERS: dict[str, Contents] = {
    "torch_npu.npu": {
        **DEVICE_FUNCTIONS,
        **dict.fromkeys(_SETTERS, do_nothing),
        # Libraries ask these, and then take their way for the CPU.
        "is_available": lambda: False,
        "device_count": lambda: 0,
        "get_device_name": lambda device=None: "CPU",
        "native_device": "npu",
        "config": SimpleNamespace(allow_internal_format=False),
        **{name: SimpleNamespace(allow_hf32=False) for name in ("aclnn", "conv", "matmul")},
    },
    "torch_npu.npu.amp": _MIXED_PRECISION,
    "torch_npu.npu.amp.autocast_mode": _MIXED_PRECISION,
}
