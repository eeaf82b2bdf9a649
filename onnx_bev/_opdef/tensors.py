"""An operator's inputs and outputs, and their element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from onnx_bev._opdef.shapes import Pattern

Array = npt.NDArray[Any]


def without_half(dtype: str) -> str:
    """The type in which kernels get an input of type `dtype`."""
    return "float32" if dtype == "float16" else dtype


@dataclass(frozen=True)
class Types:
    """Allowed element types, widest last. Tensors with the same `Types` have the same type."""

    name: str
    dtypes: tuple[str, ...]

    @property
    def widest(self) -> str:
        """The type to which any of the others is converted for computing."""
        return self.dtypes[-1]

    @property
    def carrier(self) -> str:
        """A type that holds any of them, in which a kernel hands an output to a session."""
        return np.result_type(*map(without_half, self.dtypes)).name

    def __str__(self) -> str:
        return " or ".join(self.dtypes)


F32 = Types("float", ("float32",))
I32 = Types("int32", ("int32",))
I64 = Types("int64", ("int64",))
U8 = Types("uint8", ("uint8",))
FLOATS = Types("T", ("float16", "float32"))
COUNTS = Types("I", ("int32", "int64"))


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. With no `shape`, the operator's rule decides and `doc` describes it."""

    name: str
    types: Types
    shape: Pattern | None
    doc: str
    optional: bool = False
    hint: str = ""
    """Added to the error when the shape would fit with its last two axes swapped."""
    position: bool = False
    """Whether an input holds coordinates, boxes or sampling locations, which float16 would move."""
    used_rows: str = ""
    """For an output padded with zeros, the output that counts its real rows."""


def dtype_name(elem_type: int) -> str | None:
    """NumPy's name for an ONNX element type; None if it is undefined."""
    if elem_type not in onnx.helper.get_all_tensor_dtypes():
        return None
    if elem_type == onnx.TensorProto.STRING:
        return "string"
    return onnx.helper.tensor_dtype_to_np_dtype(elem_type).name


def elem_type(dtype: str) -> int:
    """The ONNX element type that NumPy calls `dtype`."""
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
