"""Preparing SessionOptions. They cannot be copied, so the user's object gains what our sessions need."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime_extensions import get_library_path

from onnx_bev._compute.threads import on_fork
from onnx_bev._errors import Error
from onnx_bev._ops.registry import OPERATORS
from onnx_bev._passes.sites import PRIVATE_DOMAIN
from onnx_bev._runtime import bridge

_SPINNING = "session.intra_op.allow_spinning"
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_lock = threading.Lock()


def _new_lock() -> None:
    global _lock
    _lock = threading.Lock()


on_fork(_new_lock)


def _entry(options: onnxruntime.SessionOptions, key: str) -> str | None:
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:
        return None


def _knows(options: onnxruntime.SessionOptions, domain: str, op_type: str) -> bool:
    """Whether the options already load an operator. The probe fails to load either way, so nothing runs."""
    probe = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["{domain}": 1]> probe (float x) => (float y)'
        f"{{ a, b = {domain}.{op_type} (x)  y = {domain}.Absent (a) }}"
    )
    profiling, options.enable_profiling = options.enable_profiling, False
    try:
        onnxruntime.InferenceSession(probe.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:
        return not (op_type in str(error) and "not a registered" in str(error))
    finally:
        options.enable_profiling = profiling
    raise AssertionError("onnxruntime loaded an operator that does not exist")


@contextlib.contextmanager
def prepared(
    options: onnxruntime.SessionOptions | None, data_folder: Path | None, kernels: bool
) -> Iterator[onnxruntime.SessionOptions]:
    """Options with which to open a session inside the block. `kernels` says whether it has our nodes."""
    with _lock:
        if options is None:
            options = onnxruntime.SessionOptions()
            options.register_custom_ops_library(get_library_path())
        elif not _knows(options, PRIVATE_DOMAIN, bridge.op_type(OPERATORS[0], 0)):
            # Loading the library a second time would break every later session with these options.
            if not _knows(options, "ai.onnx.contrib", "NegPos"):
                options.register_custom_ops_library(get_library_path())
            elif kernels:
                raise Error(
                    "these SessionOptions loaded onnxruntime-extensions before onnx_bev added its operators; "
                    "leave out that register_custom_ops_library call, since onnx_bev makes it for you"
                )
        if kernels and _entry(options, _SPINNING) is None:
            options.add_session_config_entry(
                _SPINNING, "0"
            )  # spinning workers take the kernels' cores
        if data_folder:
            if _entry(options, _DATA_FOLDER) != str(data_folder):
                options.add_session_config_entry(_DATA_FOLDER, str(data_folder))
            yield options  # under the lock, lest another thread point these options at another folder
            return
    yield options
