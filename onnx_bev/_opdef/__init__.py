"""What an operator is.

An operator is described once, as an `Operator`. Its ONNX schema, its run-time checks, PyTorch's
fake tensors and the reference page all derive from that. The names here are what a spec needs.
"""

from onnx_bev._opdef.attributes import (
    BOOL,
    FLOAT,
    FLOAT_LIST,
    INT,
    INT_LIST,
    STRING,
    Attribute,
    positive,
)
from onnx_bev._opdef.cases import Case
from onnx_bev._opdef.checks import Check
from onnx_bev._opdef.operator import DOMAIN, MAX_ELEMENTS, Operator
from onnx_bev._opdef.shapes import Sizes
from onnx_bev._opdef.tensors import COUNTS, F32, FLOATS, I32, I64, U8, Array, TensorSpec, Types

__all__ = [
    "BOOL",
    "COUNTS",
    "DOMAIN",
    "F32",
    "FLOAT",
    "FLOATS",
    "FLOAT_LIST",
    "I32",
    "I64",
    "INT",
    "INT_LIST",
    "MAX_ELEMENTS",
    "STRING",
    "U8",
    "Array",
    "Attribute",
    "Case",
    "Check",
    "Operator",
    "Sizes",
    "TensorSpec",
    "Types",
    "positive",
]
