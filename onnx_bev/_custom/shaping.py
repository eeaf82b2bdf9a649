"""The shape rule of a user's operator: its leading axes, and its function `shapes`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from onnx_bev._custom.calling import describe, keywords, one_for_each
from onnx_bev._opdef import Attribute, Sizes, TensorSpec
from onnx_bev._opdef.shapes import Dim, Shape, known, may_match, show


class _Unknown:
    """A size that only a run will tell. Arithmetic on it gives another, and a test of it raises."""

    def __init__(self, symbol: str | None = None) -> None:
        self.symbol = symbol

    def _another(self, *others: Any) -> _Unknown:
        return _Unknown()

    def _undecided(self, *others: Any) -> NoReturn:
        raise TypeError("the size is not known yet")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _another
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = __mod__ = __rmod__ = _another
    __pow__ = __ceil__ = __floor__ = _another
    __eq__ = __bool__ = _undecided  # `<` and `int` raise by themselves


def rule(
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    attributes: Sequence[Attribute],
    function: Callable[..., Any] | None,
    sizes: Sizes,
) -> None:
    _match_leading_axes(inputs, sizes)
    if function is None or sizes.problems:
        return
    attrs = {item.name: sizes[item.name] for item in attributes if sizes[item.name] is not None}
    has_attributes = all(item.name in attrs or item.is_omissible for item in attributes)
    has_ranks = all(
        spec.name in sizes.absent or sizes.inputs.get(spec.name) is not None for spec in inputs
    )
    if has_attributes and has_ranks:
        shapes = [sizes.inputs.get(spec.name) for spec in inputs]
        _ask(function, shapes, keywords(attributes, attrs), outputs, sizes)


def _match_leading_axes(inputs: Sequence[TensorSpec], sizes: Sizes) -> None:
    """Every "..." stands for the same axes, which become `sizes["..."]`."""
    for spec in inputs:
        shape, pattern = sizes.inputs.get(spec.name), spec.shape or ()
        if shape is None or pattern[:1] != ("...",) or len(shape) < len(pattern) - 1:
            continue
        leading, earlier = shape[: len(shape) - len(pattern) + 1], sizes["..."]
        if earlier is None:
            sizes["..."] = leading
        elif not may_match(leading, earlier):
            sizes.problems.append(
                f"input {spec.name!r} has shape {show(shape)}, "
                f"expected {show(pattern)} with ... = {show(earlier)}"
            )


def _ask(
    function: Callable[..., Any],
    shapes: Sequence[Shape | None],
    attrs: dict[str, Any],
    outputs: Sequence[TensorSpec],
    sizes: Sizes,
) -> None:
    """Let `function` set the outputs' shapes. If it needs an unknown size, they stay unknown."""
    arguments = [None if shape is None else tuple(map(_argument, shape)) for shape in shapes]
    try:
        returned = function(*arguments, **attrs)
    except (Exception, SystemExit) as error:
        if not any(isinstance(dim, _Unknown) for shape in arguments for dim in shape or ()):
            sizes.problems.append(f"its function `shapes` raised {describe(error)}")
        return
    results = one_for_each(returned, len(outputs))
    if results is None or not all(map(_is_shape, results)):
        sizes.problems.append(
            f"its function `shapes` returned {returned!r:.60}, "
            "expected a tuple of ints >= 0 or None for each output"
        )
        return
    for spec, shape in zip(outputs, results, strict=True):
        sizes.outputs[spec.name] = tuple(map(_dim, shape))


def _argument(dim: Dim) -> Any:
    return _Unknown(dim) if dim is None or isinstance(dim, str) else dim


def _dim(size: Any) -> Dim:
    if isinstance(size, _Unknown):
        return size.symbol
    return int(size) if isinstance(size, np.integer) else size


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, tuple | list) and all(map(_is_size, shape))


def _is_size(size: Any) -> bool:
    if known(_dim(size)):
        return _dim(size) >= 0
    is_torch_symbol = hasattr(size, "__sym_min__")
    return size is None or isinstance(size, _Unknown) or is_torch_symbol
