"""Running a user's function as a kernel. Nothing that it does or returns is taken on trust."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_bev._custom.calling import describe, keywords, one_for_each
from onnx_bev._errors import InputError, OperatorFailed
from onnx_bev._opdef import MAX_ELEMENTS, Array, Operator, Sizes, TensorSpec
from onnx_bev._opdef.inference import TensorType, infer
from onnx_bev._opdef.shapes import may_match, show
from onnx_bev._opdef.tensors import without_half


def run(
    op: Operator, body: Callable[..., Any], /, *arrays: Array | None, **attrs: Any
) -> tuple[Array, ...]:
    """The results, each in an array of its own and of its output's `carrier` type."""
    views = [None if array is None else _read_only(array) for array in arrays]
    try:
        returned = body(*views, **keywords(op.attributes, attrs))
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # even SystemExit, which would end the caller's process
        raise OperatorFailed(f"its function raised {describe(error)}") from error

    results = one_for_each(returned, len(op.outputs))
    if results is None:
        raise OperatorFailed(f"its function must return a tuple of {len(op.outputs)} arrays")
    pairs = zip(op.inputs, arrays, strict=True)
    given = {spec: array for spec, array in pairs if array is not None}
    for spec, result in zip(op.outputs, results, strict=True):
        _check_type(spec, result, given)
    shapes = {spec.name: TensorType(None, array.shape) for spec, array in given.items()}
    _check_shapes(op, results, infer(op, attrs, shapes).sizes)
    return tuple(map(_carried, op.outputs, results))


def _read_only(array: Array) -> Array:
    """It may be the caller's own array, or a constant that every run shares."""
    view = array.view()
    view.flags.writeable = False
    return view


def _wrong(spec: TensorSpec, found: str, expected: str) -> OperatorFailed:
    return OperatorFailed(
        f"its function returned {found} for output {spec.name!r}, expected {expected}"
    )


def _check_type(spec: TensorSpec, result: Any, given: Mapping[TensorSpec, Array]) -> None:
    if not isinstance(result, np.ndarray | np.generic):
        raise _wrong(spec, f"a {type(result).__name__}", "a NumPy array")
    peers = (array.dtype.name for other, array in given.items() if other.types == spec.types)
    expected = without_half(next(peers, spec.types.widest))
    # The function gets float16 as float32, and may give it back as either.
    found = result.dtype.name
    if (without_half(found) if found in spec.types.dtypes else found) != expected:
        raise _wrong(spec, found, expected)


def _check_shapes(op: Operator, results: Sequence[Array], sizes: Sizes) -> None:
    chosen: dict[str, int] = {}  # the sizes that depend on data, as the first result has them
    for spec, result in zip(op.outputs, results, strict=True):
        found, expected = f"shape {show(result.shape)}", sizes.outputs.get(spec.name) or ()
        if not may_match(result.shape, expected):
            raise _wrong(spec, found, show(expected))
        for name, size in zip(reversed(spec.shape or ()), reversed(result.shape), strict=False):
            is_free = isinstance(name, str) and name != "..." and sizes[name] is None
            if is_free and chosen.setdefault(str(name), size) != size:
                raise _wrong(spec, found, f"{name} = {chosen[str(name)]}")
        if result.size > MAX_ELEMENTS:
            raise _wrong(spec, found, "at most 2^31 elements")


def _carried(spec: TensorSpec, result: Array) -> Array:
    """A copy, since the function may return one of its inputs, or an array that it keeps."""
    copy = np.array(result, spec.types.carrier, order="C")
    if result.dtype.kind in "iu" and copy.dtype.kind == "f" and (abs(copy) >= 2**53).any():
        raise _wrong(spec, "an integer of 2^53 or more", f"less, since it can be {spec.types}")
    return copy
