"""`python -m tests.released.surface` adds what is new to surface.txt. It refuses a break."""

import argparse
import enum
import importlib
import inspect
import pkgutil
import re
from inspect import Parameter
from pathlib import Path

import onnx

import onnx_bev
from onnx_bev._cli.main import _parser

PATH = Path(__file__).with_name("surface.txt")
MODULES = ["frames", "functional", "geometry", "reference", "streets", "tiling", "torch"]
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def name_in(line):
    return line.partition("(")[0]


def parse_signature(text):
    namespace = {}
    exec(f"def function{text}: pass", namespace)
    return inspect.signature(namespace["function"])


def breaks(old, new):
    """The parameters through which some call of signature `old` fails or differs under `new`."""
    new_order = [name for name, item in new.parameters.items() if item.kind in POSITIONAL]
    for position, (name, before) in enumerate(old.parameters.items()):
        now = new.parameters.get(name)
        if now is None:
            yield name
            continue
        moved = before.kind in POSITIONAL and new_order[position : position + 1] != [name]
        other_default = before.default is not Parameter.empty and now.default != before.default
        if moved or other_default:
            yield name
    for name, now in new.parameters.items():
        required = now.default is Parameter.empty and now.kind not in VARIADIC
        if required and name not in old.parameters:
            yield name


def flags():
    actions = _parser()._actions
    (commands,) = [action for action in actions if isinstance(action, argparse._SubParsersAction)]
    for name, command in commands.choices.items():
        for action in command._actions[1:]:  # the first is --help
            for flag in action.option_strings or [action.metavar]:
                yield f"onnx-bev {name} {flag}"


def default_of(attribute):
    if attribute.required:
        return "required"
    if attribute.default_value.name:
        return onnx.helper.get_attribute_value(attribute.default_value)
    return "optional"


def schema_lines(schema):
    prefix = f"{schema.name}-{schema.since_version}"
    for kind, tensors in (("input", schema.inputs), ("output", schema.outputs)):
        for index, tensor in enumerate(tensors):
            types = " ".join(sorted(re.sub(r"tensor\(|\)", "", name) for name in tensor.types))
            yield f"{prefix} {kind} {index} {tensor.name} {tensor.option.name} {types}"
    for name, attribute in schema.attributes.items():
        yield f"{prefix} attribute {name} {attribute.type.name} {default_of(attribute)}"


def line_for(name):
    """A Python name, with its parameters if it is called with any."""
    item = pkgutil.resolve_name(name)
    if not callable(item) or (inspect.isclass(item) and issubclass(item, Exception | enum.Enum)):
        return name
    parameters = inspect.signature(item).parameters.values()
    return (
        f"{name}{inspect.Signature([item.replace(annotation=item.empty) for item in parameters])}"
    )


def python_names():
    for module in ("onnx_bev", *(f"onnx_bev.{name}" for name in (*MODULES, "torch.spconv"))):
        yield from (f"{module}.{name}" for name in importlib.import_module(module).__all__)


def torch_ops():
    import torch

    schemas = map(str, torch._C._jit_get_all_schemas())
    return [
        f"torch.ops.{text}".replace("::", ".")
        for text in schemas
        if text.startswith("onnx_bev::") and not text.startswith("onnx_bev::custom_")
    ]


def offered():
    """Today's lines. Members of classes are not found by themselves: name them in the record."""
    recorded = [
        name_in(line) for line in PATH.read_text().splitlines() if line.startswith("onnx_bev.")
    ]
    names = dict.fromkeys([*python_names(), *recorded])
    schemas = [
        item for item in onnx.defs.get_all_schemas_with_history() if item.domain == onnx_bev.DOMAIN
    ]
    return [
        *map(line_for, names),
        *torch_ops(),
        *flags(),
        *(line for item in schemas for line in schema_lines(item)),
    ]


def _key(line):
    """Only a Python signature may change, by growing."""
    return name_in(line) if line.startswith("onnx_bev.") else line


def _still_works(old, new):
    before, now = (line.removeprefix(_key(line)) for line in (old, new))
    return not before or (now and not list(breaks(parse_signature(before), parse_signature(now))))


def updated(record, lines):
    """The record with new lines at its end. A signature that has grown keeps its old line too."""
    by_key = {_key(line): line for line in lines}
    broken = [
        old for old in record if _key(old) not in by_key or not _still_works(old, by_key[_key(old)])
    ]
    if broken:
        raise ValueError(f"programs that use these would break: {broken}")
    return record + sorted(set(lines) - set(record))


if __name__ == "__main__":
    PATH.write_text("\n".join(updated(PATH.read_text().splitlines(), offered())) + "\n")
