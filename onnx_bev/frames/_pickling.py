"""What a session was opened with, in a form that can go to another machine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import onnx

if TYPE_CHECKING:
    import onnxruntime

    from onnx_bev._passes.files.reading import Source

_SETTINGS = (
    "intra_op_num_threads",
    "inter_op_num_threads",
    "execution_mode",
    "graph_optimization_level",
    "log_severity_level",
)


def model_bytes(model: Source) -> bytes:
    """The whole model, with any external data."""
    if isinstance(model, bytes):
        return model
    proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    return proto.SerializeToString()


def settings_of(options: onnxruntime.SessionOptions | None) -> dict[str, Any]:
    """onnxruntime can neither pickle its options nor list all that they hold."""
    return {} if options is None else {name: getattr(options, name) for name in _SETTINGS}


def options_from(settings: Mapping[str, Any]) -> onnxruntime.SessionOptions:
    import onnxruntime  # slow, and no reader needs it

    options = onnxruntime.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    return options
