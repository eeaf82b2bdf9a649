"""What a release offered stays: public.txt lists its names, signatures and opset-1 schemas.

Lines may be added to that file. Changing or removing one breaks users' programs or saved models.
"""

import argparse
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import onnx
import pytest

import onnx_bev
from onnx_bev._cli.main import _parser

MODULES = ["functional", "geometry", "reference", "tiling", "torch"]


def signature(item):
    if not callable(item) or (inspect.isclass(item) and issubclass(item, Exception)):
        return ""
    parameters = inspect.signature(item).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters]))


def surface():
    for module in (onnx_bev, *(importlib.import_module(f"onnx_bev.{name}") for name in MODULES)):
        yield from (f"{module.__name__}.{name}{signature(getattr(module, name))}" for name in module.__all__)
    commands = next(action for action in _parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        yield from (
            f"onnx-bev {name} {flag}"
            for action in command._actions[1:]
            for flag in action.option_strings or [action.metavar]
        )
    schemas = [schema for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == onnx_bev.DOMAIN]
    for schema in sorted(schemas, key=lambda schema: schema.name):
        prefix = f"{schema.name}-{schema.since_version}"
        for kind, tensors in (("input", schema.inputs), ("output", schema.outputs)):
            for index, tensor in enumerate(tensors):
                types = " ".join(sorted(re.sub(r"tensor\(|\)", "", name) for name in tensor.types))
                yield f"{prefix} {kind} {index} {tensor.name} {tensor.option.name} {types}"
        for name, attribute in sorted(schema.attributes.items()):
            default = (
                "required"
                if attribute.required
                else attribute.default_value.i
                if attribute.default_value.name
                else "optional"
            )
            yield f"{prefix} attribute {name} {attribute.type.name} {default}"


def test_the_public_surface_is_the_recorded_one():
    pytest.importorskip("torch")
    assert list(surface()) == Path(__file__).with_name("public.txt").read_text().splitlines()


def test_every_other_module_is_private():
    assert [module.name for module in pkgutil.iter_modules(onnx_bev.__path__) if module.name[0] != "_"] == MODULES
