"""Reading an operator's tensors from their texts, and its attributes from its function."""

from __future__ import annotations

import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from onnx_bev._errors import InputError, suggest
from onnx_bev._opdef import (
    BOOL,
    FLOAT,
    FLOAT_LIST,
    INT,
    INT_LIST,
    MAX_ELEMENTS,
    STRING,
    Attribute,
    TensorSpec,
    Types,
)
from onnx_bev._opdef.attributes import Kind
from onnx_bev._opdef.shapes import Pattern

_DTYPES = (
    *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "float32", "float64"),
)
"""Widest last, as `Types` wants them."""
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_TENSOR = re.compile(
    r"""(?: (?P<label>\w+) \s* : \s* )?  (?P<types>[\w\s|]+)
        (?: \[ (?P<shape>[^\]]*) \] )?  \s* (?P<optional>\?)?""",
    re.VERBOSE | re.ASCII,
)
_SCALARS: dict[Any, Kind] = {bool: BOOL, int: INT, float: FLOAT, str: STRING}
_LISTS: dict[Any, Kind] = {int: INT_LIST, float: FLOAT_LIST}


def read_tensors(role: str, texts: Mapping[str, str]) -> tuple[TensorSpec, ...]:
    """The specs of the inputs or of the outputs, as `role` says."""
    if not isinstance(texts, Mapping) or not texts:
        raise InputError(f"{role}s must be a dict with at least one, like {{'x': 'float32[N, 3]'}}")
    specs = []
    for name, text in texts.items():
        try:
            specs.append(_tensor(name, text))
        except InputError as error:
            raise InputError(f"{role} {name!r}: {error}") from None
    return tuple(specs)


def _tensor(name: str, text: str) -> TensorSpec:
    _require_plain(name)
    found = _TENSOR.fullmatch(text.strip()) if isinstance(text, str) else None
    if found is None:
        raise InputError(f"{text!r} is not a text like 'float32[N, 3]'")
    allowed = _types(found["label"], [word.strip() for word in found["types"].split("|")])
    shape = None if found["shape"] is None else _pattern(found["shape"])
    # Nothing says what a user's floats mean, so `to_float16` must take them all for positions.
    is_float = allowed.widest.startswith("float")
    return TensorSpec(name, allowed, shape, "", bool(found["optional"]), position=is_float)


def _require_plain(name: Any) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"{name!r} is not a name of ASCII letters, digits and underscores")


def _types(label: str | None, names: list[str]) -> Types:
    for name in names:
        if name not in _DTYPES:
            raise InputError(f"there is no type {name!r}{suggest(name, _DTYPES)}")
    dtypes = tuple(dtype for dtype in _DTYPES if dtype in names)
    return Types(label or "_".join(dtypes), dtypes)


def _pattern(text: str) -> Pattern:
    words = [word.strip() for word in text.split(",")] if text.strip() else []
    sizes: list[int | str] = []
    for axis, word in enumerate(words):
        if word.isdecimal() and int(word) <= MAX_ELEMENTS:
            sizes.append(int(word))
        elif _NAME.fullmatch(word) or (word == "..." and axis == 0):
            sizes.append(word)
        else:
            raise InputError(
                f"size {word!r} is not a number up to 2^31, a name or a leading '...'; "
                "compute other sizes in `shapes`"
            )
    return tuple(sizes)


def read_attributes(
    body: Callable[..., Any], inputs: Sequence[TensorSpec]
) -> tuple[Attribute, ...]:
    """The function's keyword-only parameters. Its others must be the inputs."""
    try:
        parameters = inspect.signature(body).parameters.values()
    except (TypeError, ValueError):
        raise InputError(f"{body!r} is not a Python function") from None
    positional = [item for item in parameters if item.kind != item.KEYWORD_ONLY]
    names = [spec.name for spec in inputs]
    is_variadic = any(item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD) for item in positional)
    if is_variadic or [item.name for item in positional] != names:
        raise InputError(
            f"the function must take ({', '.join(names)}), and then any attributes after a `*`"
        )
    for parameter, spec in zip(positional, inputs, strict=True):
        if parameter.default is not parameter.empty and not spec.optional:
            raise InputError(f"input {spec.name!r} has a default; end its text with '?'")
        if parameter.default is not parameter.empty and parameter.default is not None:
            raise InputError(f"input {spec.name!r} can have no default but None")

    namespace = getattr(inspect.unwrap(body), "__globals__", {})
    keywords = [item for item in parameters if item.kind == item.KEYWORD_ONLY]
    return tuple(_attribute(parameter, namespace) for parameter in keywords)


def _attribute(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Attribute:
    name, is_required = parameter.name, parameter.default is parameter.empty
    _require_plain(name)
    default = None if is_required else parameter.default
    has_annotation = parameter.annotation is not parameter.empty
    hint = _without_none(_evaluated(parameter, namespace)) if has_annotation else type(default)
    choices = typing.get_args(hint) if typing.get_origin(hint) is Literal else ()
    kind = _kind(type(choices[0]) if choices else hint)
    if kind is None:
        raise InputError(
            f"annotate attribute {name!r} as int, float, bool, str, list[int], list[float] "
            "or a Literal"
        )
    attribute = Attribute(name, kind, "", required=is_required, default=default, choices=choices)
    try:
        for value in choices if default is None else (default, *choices):
            attribute.parse(value)
    except ValueError as error:
        raise InputError(str(error)) from None
    return attribute


def _evaluated(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    """One annotation alone, since the inputs' may name what is imported only for type checkers."""
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return typing.get_type_hints(holder, namespace)["hint"]
    except Exception as error:
        raise InputError(f"cannot read the type of attribute {parameter.name!r}: {error}") from None


def _without_none(hint: Any) -> Any:
    if typing.get_origin(hint) not in (typing.Union, types.UnionType):
        return hint
    others = [item for item in typing.get_args(hint) if item is not type(None)]
    return others[0] if len(others) == 1 else hint


def _kind(hint: Any) -> Kind | None:
    if typing.get_origin(hint) in (list, tuple, Sequence):
        items = set(typing.get_args(hint)) - {Ellipsis}
        return _LISTS.get(items.pop()) if len(items) == 1 else None
    return _SCALARS.get(hint) if isinstance(hint, type) else None
