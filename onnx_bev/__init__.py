"""Driving-perception operators for ONNX. Importing this package registers them with onnx."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from onnx_bev import _command_start  # noqa: F401  (it must come before the slow imports)
from onnx_bev._errors import Error, InputError, ModelError
from onnx_bev._opdef import DOMAIN
from onnx_bev._ops.registry import newest_opset as _newest_opset

if TYPE_CHECKING:
    from onnx_bev import frames, functional, geometry, reference, streets, tiling
    from onnx_bev._custom.decorator import operator
    from onnx_bev._passes.check import check_model, infer_shapes
    from onnx_bev._passes.convert import convert
    from onnx_bev._passes.fixing import fix_inputs
    from onnx_bev._passes.float16.halving import to_float16
    from onnx_bev._passes.lower import lower
    from onnx_bev._runtime.session import InferenceSession
    from onnx_bev.frames import Detector, read_frames

__version__ = "0.3.0"

OPSET = _newest_opset()

__all__ = [
    "DOMAIN",
    "OPSET",
    "Detector",
    "Error",
    "InferenceSession",
    "InputError",
    "ModelError",
    "check_model",
    "convert",
    "fix_inputs",
    "frames",
    "functional",
    "geometry",
    "infer_shapes",
    "lower",
    "operator",
    "read_frames",
    "reference",
    "streets",
    "tiling",
    "to_float16",
]

# Loaded on first use, so that importing the package loads no numba, onnxruntime or torch.
_HOMES = {
    "Detector": "frames",
    "InferenceSession": "_runtime.session",
    "check_model": "_passes.check",
    "infer_shapes": "_passes.check",
    "convert": "_passes.convert",
    "fix_inputs": "_passes.fixing",
    "lower": "_passes.lower",
    "operator": "_custom.decorator",
    "read_frames": "frames",
    "to_float16": "_passes.float16.halving",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__ or name == "torch":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


# onnxruntime 1.32 starts a telemetry thread when it is imported. A forked child does not have that
# thread, and hangs at exit waiting for it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
