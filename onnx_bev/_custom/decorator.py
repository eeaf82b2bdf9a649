"""The decorator, and what it returns."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from onnx_bev._custom.definition import Definition, define
from onnx_bev._errors import InputError
from onnx_bev._opdef.call import call
from onnx_bev._opdef.casting import as_inputs
from onnx_bev._ops.registry import register


class CustomOperator:
    """A user's operator. docs/custom-operators.md describes its three members."""

    def __init__(self, op: Definition, body: Callable[..., Any]) -> None:
        self._op = op
        functools.update_wrapper(self, body, updated=())

    def __call__(self, /, *inputs: Any, **attrs: Any) -> Any:
        """Run it on arrays, with the checks that a node gets."""
        arrays = as_inputs(self._op, self._take_inputs(inputs, attrs))
        results = call(self._op, arrays, attrs, None, self._op.name)
        return results[0] if len(results) == 1 else results

    def torch(self, /, *inputs: Any, **attrs: Any) -> Any:
        """Run it on PyTorch tensors. It exports as one node."""
        from onnx_bev.torch._binding.apply import apply_with_defaults

        return apply_with_defaults(self._op, self._take_inputs(inputs, attrs), attrs)

    def lowering(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A decorator for `function(op, *inputs, **attrs)`, which writes it in other operators."""
        attrs = dict.fromkeys(attribute.name for attribute in self._op.attributes)
        try:
            inspect.signature(function).bind("op", *self._op.inputs, **attrs)
        except TypeError as error:
            raise InputError(
                f"{self._op.full_name}: a lowering takes `op`, each input, "
                f"and each attribute by name: {error}"
            ) from None
        self._op.functions.lowering = function
        return function

    def _take_inputs(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        """Every input in order, or None. Those given by name are removed from `keywords`."""
        specs = self._op.inputs
        if len(positional) > len(specs):
            raise InputError(
                f"{self._op.name}: it got {len(positional)} inputs, expected {len(specs)}; "
                "pass attributes by name"
            )
        return [*positional, *[keywords.pop(spec.name, None) for spec in specs[len(positional) :]]]


def operator(
    name: str,
    *,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    shapes: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], CustomOperator]:
    """Make a NumPy function an ONNX operator of your own; see docs/custom-operators.md.

    The function's positional parameters are the inputs, and its keyword-only ones the attributes.
    Checking, shape inference and the session then know the node. Defining a name again replaces
    it for all that follows; a session that is open keeps what it had.

    Args:
        name: Your domain and the node's type, as in "acme::RowMax".
        inputs: Each input's types and shape, in order, as in `{"x": "float16|float32[N, 3]"}`.
            A final "?" makes one optional.
        outputs: The same for the outputs.
        shapes: For outputs whose text has no shape. It is called as the function is, with the
            inputs' shapes, and returns the shape of the output, or of each.

    Returns:
        A decorator. Its result can be called on arrays, has `.torch(...)` for tensors, and has the
        decorator `.lowering`.

    Raises:
        InputError: The definition is invalid.
    """

    def decorate(body: Callable[..., Any]) -> CustomOperator:
        try:
            op = define(name, inputs, outputs, shapes, body)
        except InputError as error:
            raise InputError(f"cannot define {name!r}: {error}") from None
        register(op)
        if sys.modules.get("torch"):
            import onnx_bev.torch  # noqa: F401 - inside an export it would be too late

        return CustomOperator(op, body)

    return decorate
