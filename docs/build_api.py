"""The text of docs/api.md, from the docstrings of the public names."""

from __future__ import annotations

import enum
import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import docstring_parser

import onnx_bev

MODULES = (
    "onnx_bev",
    "onnx_bev.frames",
    "onnx_bev.torch",
    "onnx_bev.torch.spconv",
    "onnx_bev.functional",
    "onnx_bev.geometry",
    "onnx_bev.streets",
    "onnx_bev.reference",
    "onnx_bev.tiling",
)
_HEADER = """\
# API reference

<!-- Generated from the docstrings by `make docs`. -->

These names are public, and keep working in later releases. Any name with a leading underscore is
private."""


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _signature(item: Any) -> str:
    """The parameters and their defaults, without `self` and without types."""
    if inspect.isclass(item) and issubclass(item, Exception | enum.Enum):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _description(item: Any) -> Iterator[str]:
    parsed = docstring_parser.parse(inspect.getdoc(item), docstring_parser.Style.GOOGLE)
    if parsed.description:
        yield parsed.description.strip()
    rows = [f"- `{entry.arg_name}`: {_one_line(entry.description)}" for entry in parsed.params]
    if parsed.returns:
        # The parser takes whatever stands before a colon for a type.
        text = ": ".join(filter(None, [parsed.returns.type_name, parsed.returns.description]))
        rows.append(f"- **Returns:** {_one_line(text)}")
    for entry in parsed.raises:
        rows.append(f"- **Raises** `{entry.type_name}`: {_one_line(entry.description)}")
    if rows:
        yield "\n".join(rows)


def _entry(name: str, item: Any) -> Iterator[str]:
    yield f"### {name}"
    if signature := _signature(item):
        yield f"`{name}{signature}`"
    yield from _description(item)
    members = vars(item).items() if inspect.isclass(item) else ()
    for member_name, member in members:
        is_public = member_name == "__call__" or not member_name.startswith("_")
        is_documented = is_public and member.__doc__
        if is_documented and isinstance(member, property):
            yield f"**`.{member_name}`**: {_one_line(member.__doc__)}"
        elif is_documented and inspect.isfunction(member):
            yield f"**`.{member_name}{_signature(member)}`**"
            yield from _description(member)


def _section(module_name: str) -> Iterator[str]:
    module = importlib.import_module(module_name)
    yield f"## {module_name}"
    yield from _description(module)
    items = {name: getattr(module, name) for name in sorted(module.__all__)}
    for name, item in items.items():
        if isinstance(item, int | str | tuple):
            yield f"`{name} = {item!r}`"
    for name, item in items.items():
        if module is not onnx_bev and name in onnx_bev.__all__ and item is getattr(onnx_bev, name):
            yield f"`{name}` is [`onnx_bev.{name}`](#{name.lower()})."
        elif callable(item):
            yield from _entry(name, item)


def page() -> str:
    index = "\n".join(f"- [`{name}`](#{name.replace('.', '')})" for name in MODULES)
    sections = [part for name in MODULES for part in _section(name)]
    return "\n\n".join([_HEADER, index, *sections]) + "\n"
