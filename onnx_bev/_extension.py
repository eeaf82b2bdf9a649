"""Importing onnxruntime-extensions without what it needs only for tokenizers and speech models.

Its module `cvt` imports PyTorch and transformers wherever they are installed, which takes longer
than all the rest of a start. Here that waits until someone calls `gen_processing_models`.
"""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

_CONVERTERS = "onnxruntime_extensions.cvt"


def _gen_processing_models(*args: Any, **kwargs: Any) -> Any:
    return importlib.import_module(_CONVERTERS).gen_processing_models(*args, **kwargs)


_stand_in = types.ModuleType(_CONVERTERS)
vars(_stand_in)["gen_processing_models"] = _gen_processing_models
sys.modules.setdefault(_CONVERTERS, _stand_in)
try:
    from onnxruntime_extensions import Opdef, PyOp, get_library_path, onnx_op
finally:
    if sys.modules[_CONVERTERS] is _stand_in:
        del sys.modules[_CONVERTERS]

__all__ = ["Opdef", "PyOp", "get_library_path", "onnx_op"]
