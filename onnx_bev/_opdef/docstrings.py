"""Filling a function's `Args` section from its operator's spec, so the text is written once."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from onnx_bev._opdef import Attribute, Operator, TensorSpec
from onnx_bev._opdef.shapes import show

_Function = TypeVar("_Function", bound=Callable[..., Any])

_SECTIONS = re.compile(r"(.*?)(?:\n\nArgs:\n(.*?))?(\n\nReturns:\n.*)", re.DOTALL)
_ENTRY = re.compile(r"^ {4}(\w+): .*(?:\n {8}.*)*", re.MULTILINE)
_WIDTH = 96


def arguments_from(op: Operator, **spec_names: str) -> Callable[[_Function], _Function]:
    """A decorator that documents each parameter that the docstring leaves out, as the spec does.

    The docstring itself lists only the parameters that differ from the operator's, such as an input
    in another layout. It must have a `Returns` section.

    Args:
        op: The operator that the function calls.
        **spec_names: For a parameter that the spec calls something else, that name.
    """
    described: list[TensorSpec | Attribute] = [*op.inputs, *op.attributes]
    items = {item.name: item for item in described}

    def decorate(function: _Function) -> _Function:
        sections = _SECTIONS.fullmatch(inspect.getdoc(function) or "")
        if sections is None:  # as under `python -OO`
            return function
        before, arguments, after = sections.groups("")
        own = {entry[1]: entry[0] for entry in _ENTRY.finditer(arguments)}
        entries = [
            own.get(name) or _entry(name, items[spec_names.get(name, name)])
            for name in inspect.signature(function).parameters
        ]
        function.__doc__ = "\n".join([before, "", "Args:", *entries]) + after
        return function

    return decorate


def _entry(name: str, item: TensorSpec | Attribute) -> str:
    if isinstance(item, TensorSpec):
        shape = "" if item.shape is None else f"`{show(item.shape)}`. "
        text = f"{shape}{item.doc}" + (" It may be None." if item.optional else "")
    else:
        takes_words = any(isinstance(choice, str) for choice in item.choices)
        text = item.doc + (f" It is {item.allowed}." if takes_words else "")
    return textwrap.fill(
        f"{name}: {text}", _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8
    )
