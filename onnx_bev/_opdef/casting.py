"""Turning what users pass into arrays of an operator's types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev._opdef.checks import first
from onnx_bev._opdef.operator import Operator
from onnx_bev._opdef.tensors import Array, TensorSpec, Types


def as_inputs(op: Operator, values: Sequence[Any]) -> list[Array | None]:
    """Turn array-likes, or None, into the operator's inputs."""
    given: dict[TensorSpec, Array] = {}
    for spec, value in zip(op.inputs, values, strict=True):
        if value is None:
            continue
        try:
            given[spec] = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{op.name}: input {spec.name!r} is not an array: {error}") from None

    inputs = {}
    for spec, array in given.items():
        dtype = np.dtype(_common_dtype(spec.types, given))
        inputs[spec] = cast_safely(array, dtype, spec.name, op.name)
    return [inputs.get(spec) for spec in op.inputs]


def _common_dtype(types: Types, given: dict[TensorSpec, Array]) -> str:
    """Arrays that agree on an allowed type keep it, and scalars follow them."""
    seen = {array.dtype.name for spec, array in given.items() if spec.types == types and array.ndim}
    if len(seen) == 1 and seen <= set(types.dtypes):
        return seen.pop()
    return types.widest


def cast_safely(array: Array, dtype: np.dtype[Any], name: str, label: str) -> Array:
    """Cast input `name` to `dtype`. Floats may round, but an integer never changes."""
    if array.dtype == dtype or array.size == 0:
        return array.astype(dtype, copy=False)
    to_float = dtype.kind == "f"
    if array.dtype.kind not in ("biuf" if to_float else "biu"):
        raise InputError(f"{label}: input {name!r} is {array.dtype}, expected {dtype}")
    with np.errstate(over="ignore"):
        result = array.astype(dtype, order="C")
    if not to_float and (changed := result != array).any():
        raise InputError(f"{label}: {first(name, array, changed)}, which does not fit {dtype}")
    return result
