"""Programs written against a release keep working: released/surface.txt lists what was offered."""

import argparse
import importlib
import inspect
import pkgutil
import re
from inspect import Parameter
from pathlib import Path

import onnx
import pytest

import onnx_bev
from onnx_bev._cli.main import _parser

RECORD = (Path(__file__).parent / "released/surface.txt").read_text().splitlines()
MODULES = ["functional", "geometry", "reference", "streets", "tiling", "torch"]
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def recorded(pattern):
    return [line for line in RECORD if re.match(pattern, line)]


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


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("(a, b=1, more=0, *, c, other=None)", []),
        ("(a, b=1, c=5)", []),
        ("(renamed, b=1, *, c)", ["a", "renamed"]),
        ("(a, more=0, b=1, *, c)", ["b"]),
        ("(a, b=2, *, c)", ["b"]),
        ("(a, *, b=1, c)", ["b"]),
        ("(a, b=1, *, c, required)", ["required"]),
    ],
)
def test_what_counts_as_a_break(new, broken):
    assert list(breaks(parse_signature("(a, b=1, *, c)"), parse_signature(new))) == broken


@pytest.mark.parametrize("line", recorded(r"onnx_bev\."), ids=name_in)
def test_name_is_still_offered(line):
    name = name_in(line)
    if name.startswith("onnx_bev.torch"):
        pytest.importorskip("torch")
    item = pkgutil.resolve_name(name)
    if signature := line.removeprefix(name):
        assert list(breaks(parse_signature(signature), inspect.signature(item))) == []


@pytest.mark.parametrize(
    "module_name", ["onnx_bev", *(f"onnx_bev.{name}" for name in (*MODULES, "torch.spconv"))]
)
def test_every_public_name_is_recorded(module_name):
    if module_name.startswith("onnx_bev.torch"):
        pytest.importorskip("torch")
    offered = {f"{module_name}.{name}" for name in importlib.import_module(module_name).__all__}
    assert offered - set(map(name_in, RECORD)) == set()


def test_every_other_module_is_private():
    modules = [module.name for module in pkgutil.iter_modules(onnx_bev.__path__)]
    assert [name for name in modules if not name.startswith("_")] == MODULES


def test_torch_ops_are_the_recorded_ones():
    torch = pytest.importorskip("torch")
    importlib.import_module("onnx_bev.torch")
    schemas = [str(schema) for schema in torch._C._jit_get_all_schemas()]
    ours = [schema for schema in schemas if schema.startswith("onnx_bev::")]
    offered = {f"torch.ops.{schema}".replace("::", ".") for schema in ours}
    assert offered == set(recorded(r"torch\.ops\."))


def flags():
    actions = _parser()._actions
    (commands,) = [action for action in actions if isinstance(action, argparse._SubParsersAction)]
    for name, command in commands.choices.items():
        for action in command._actions[1:]:  # the first is --help
            for flag in action.option_strings or [action.metavar]:
                yield f"onnx-bev {name} {flag}"


def test_flags_are_the_recorded_ones():
    assert set(flags()) == set(recorded("onnx-bev "))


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


def test_schemas_are_the_recorded_ones():
    schemas = onnx.defs.get_all_schemas_with_history()
    ours = [schema for schema in schemas if schema.domain == onnx_bev.DOMAIN]
    offered = {line for schema in ours for line in schema_lines(schema)}
    assert offered == set(recorded(r"\w+-\d+ "))


FUNCTIONS = [line for line in recorded(r"onnx_bev\.[\w.]+\(") if "Session.run_" not in line]


@pytest.mark.parametrize("line", FUNCTIONS, ids=name_in)
def test_every_argument_is_documented(line):
    if line.startswith("onnx_bev.torch"):
        pytest.importorskip("torch")
    item = pkgutil.resolve_name(name_in(line))
    if not item.__module__.startswith("onnx_bev"):
        return  # inherited as it is
    parameters = set(inspect.signature(item).parameters) - {"self"}
    assert parameters <= set(re.findall(r"^ +\**(\w+): ", inspect.getdoc(item), re.M))
