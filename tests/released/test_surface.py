"""Programs written against a release keep working: surface.txt lists what was offered."""

import inspect
import pkgutil
import re

import pytest

import onnx_bev
from tests.released import surface
from tests.released.surface import MODULES, breaks, name_in, parse_signature

RECORD = surface.PATH.read_text().splitlines()


def test_nothing_recorded_is_broken_and_nothing_offered_is_missing():
    pytest.importorskip("torch")
    assert surface.updated(RECORD, surface.offered()) == RECORD, "run `make docs`"


@pytest.mark.parametrize(
    "line", ["onnx_bev.gone", "onnx_bev.lower(renamed)", "onnx-bev run --gone"]
)
def test_the_record_never_loses_a_line(line):
    with pytest.raises(ValueError, match=re.escape(line)):
        surface.updated([line], ["onnx_bev.lower(model)"])


def test_the_record_takes_new_names_and_arguments():
    offered = ["onnx_bev.f(a, b=1)", "onnx_bev.g()"]
    assert surface.updated(["onnx_bev.f(a)"], offered) == ["onnx_bev.f(a)", *offered]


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


def test_every_other_module_is_private():
    modules = [module.name for module in pkgutil.iter_modules(onnx_bev.__path__)]
    assert [name for name in modules if not name.startswith("_")] == MODULES


FUNCTIONS = [
    line for line in RECORD if re.match(r"onnx_bev\.[\w.]+\(", line) and "Session.run_" not in line
]


@pytest.mark.parametrize("line", FUNCTIONS, ids=name_in)
def test_every_argument_is_documented(line):
    if line.startswith("onnx_bev.torch"):
        pytest.importorskip("torch")
    item = pkgutil.resolve_name(name_in(line))
    if not item.__module__.startswith("onnx_bev"):
        return  # inherited as it is
    parameters = set(inspect.signature(item).parameters) - {"self"}
    assert parameters <= set(re.findall(r"^ +\**(\w+): ", inspect.getdoc(item), re.M))
