"""What forks add to a project, and what their users are told when something fails."""

import json
import re
from pathlib import Path

import pytest

import onnx_bev
from onnx_bev._cli.main import main

torch = pytest.importorskip("torch")

from onnx_bev.torch._adapt.checkouts import add_users_module  # noqa: E402
from tests.tiny_project.support import CONFIG, MODEL, WEIGHTS, checkout, export, fork, sweep  # noqa: E402, F401

PACKAGE = MODEL.parent


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def load():
    return onnx_bev.torch.load_detector(CONFIG, "weights.pth")


def at_the_top(lines):
    fork("import torch\n", f"import torch\n{lines}\n")


def in_forward(line):
    fork("        kept = select(", f"        {line}\n        kept = select(")


def command(*flags):
    sweep().tofile("sweep.bin")
    return main(["export", str(CONFIG), "weights.pth", "out.onnx", "sweep.bin", *flags])


@pytest.mark.parametrize(
    ("imports", "named"),
    [
        ("from .extra import kernels as lacking", "tinydet.extra.kernels.run"),
        ("from .built import kernels as lacking", "tinydet.built.kernels.run"),
        ("import sampling_cuda as lacking", "sampling_cuda.run"),
        ("import Deformable as lacking", "Deformable.run"),
        ("import sampling._ext as lacking", "sampling._ext.run"),
        ("import tensorrt as lacking\nLOG = lacking.Logger(1)", "tensorrt.run .* needs a GPU"),
        (
            "import triton, types\n@triton.jit\ndef kernel(): pass\n"
            "lacking = types.SimpleNamespace(run=lambda: kernel[(1,)]())",
            "triton.jit .* needs a GPU",
        ),
        (
            "from torch.utils.cpp_extension import load\nlacking = load('mine', ['none.cu'])",
            r"cpp_extension.load\(...\).run .* compiles none",
        ),
    ],
)
def test_what_needs_a_compiler_or_a_gpu_fails_only_when_it_is_called(imports, named):
    write(PACKAGE / "extra/src/kernel.cu")
    write(PACKAGE / "built/kernels.so", "for another machine")
    write("checkout/setup.py", "setup(ext_modules=[CUDAExtension(\n name='Deformable')])")
    at_the_top(imports)
    in_forward("self.is_used and lacking.run()")
    detector = load()
    detector.network.is_used = False
    assert len(detector(torch.from_numpy(sweep()))[0])
    detector.network.is_used = True
    with pytest.raises(onnx_bev.Error, match=named):
        detector(torch.from_numpy(sweep()))


def test_a_forks_own_way_without_a_gpu_package_is_taken():
    at_the_top("try:\n    import flash_attn\nexcept ImportError:\n    flash_attn = None")
    load()
    from tinydet import model

    assert model.flash_attn is None


@pytest.mark.parametrize(
    ("imports", "said"),
    [
        ("import not_installed", "run: pip install not_installed"),
        ("from tinydet import misspelt", "cannot import name 'misspelt'"),
        (
            "try:\n    import not_installed\nexcept ImportError:\n    raise OSError('Failed')",
            "No module named 'not_installed'",
        ),
        ("try:\n    {}['first']\nexcept KeyError:\n    1 / 0", "ZeroDivisionError"),
        ("assert len('two') == 2", r"an assertion fails\s+at .*`assert len\('two'\) == 2`"),
        ("import sys; sys.exit('no GPU')", "no GPU"),
    ],
)
def test_a_failure_gives_its_cause_and_its_line(imports, said):
    at_the_top(imports)
    with pytest.raises(onnx_bev.Error, match=said) as caught:
        load()
    assert re.search(r"at \S+/tinydet/model\.py, line \d+: `", str(caught.value))


def test_a_check_of_another_packages_version_is_passed_over():
    write(PACKAGE / "__init__.py", "import torch\nassert torch.__version__ < '1.0'\nDONE = True")
    load()
    import tinydet

    assert tinydet.DONE


def test_a_users_module_gets_the_replacements_for_its_copy_of_an_extension():
    write("checkout/tinydet_mine/ops.py", (PACKAGE / "ops.py").read_text().replace("tinydet", "."))
    write("checkout/tinydet_mine/src/nms.cu")
    write("checkout/tinydet_helpers.py", "import tensorrt")
    load()
    add_users_module("tinydet", "tinydet_mine.ops", CONFIG)
    import tinydet_helpers  # noqa: F401
    from tinydet_mine import ops

    assert ops.nms(torch.ones(2, 7), torch.tensor([1.0, 2]), 0.5).tolist() == [1]


def test_upstream_is_heard_and_the_traceback_shown_only_when_debugging(capsys):
    in_forward("print('upstream speaks'); boxes[:, 99]")
    assert command() == 1
    printed = "".join(capsys.readouterr())
    assert "model.py, line 26" in printed and "index 99" in printed
    assert "upstream speaks\n" not in printed and "Traceback" not in printed
    assert command("--debug") == 1
    printed = "".join(capsys.readouterr())
    assert "upstream speaks\n" in printed and "Traceback" in printed


@pytest.mark.parametrize(
    "line",
    [
        "scores = torch.special.erfcx(scores * 0) * scores",  # the exporter lacks it
        "scores = Invalid.apply(scores)",
        "scores = Misplaced.apply(scores)",
    ],
)
def test_a_bad_node_gives_the_line_that_made_it(line, capsys):
    at_the_top(
        "class Invalid(torch.autograd.Function):\n"
        "    forward = staticmethod(lambda context, x: x.clone())\n"
        "    symbolic = staticmethod(lambda g, x: g.op('Not', x))\n"
        "class Misplaced(Invalid):\n"
        "    far = torch.tensor([10**6])\n"
        "    symbolic = staticmethod(lambda g, x: g.op('Add', x, g.op('Gather', x, Misplaced.far)))"
    )
    in_forward(line)
    assert command() == 1
    printed = capsys.readouterr().err
    assert f"model.py, line 32: `{line}`" in printed
    assert "running upstream on a thinner frame" not in printed


def test_the_file_holds_no_path_of_this_machine():
    export()
    assert b"tinydet/model.py" not in Path("out.onnx").read_bytes()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"HEAD": {"SCORE_THRESH": "1e-1"}}, "HEAD.SCORE_THRESH is '1e-1', expected a number"),
        ({"STEPS": [{"voxel_size": [1, 0, 1]}]}, r"STEPS\[0\].voxel_size is \[1, 0, 1\]"),
        ({"POINT_CLOUD_RANGE": [0, 0, 3, 9, 9, 1]}, "POINT_CLOUD_RANGE is .* greater ones"),
        ({"MOST_POINTS": 2.5}, r"slice indices[^$]*In the config, MOST_POINTS is 2.5"),
    ],
)
def test_a_bad_value_names_its_key(change, said):
    CONFIG.write_text(json.dumps(json.loads(CONFIG.read_text()) | change))
    with pytest.raises(onnx_bev.Error, match=said):
        export()


def test_one_of_several_sets_of_weights_must_be_chosen(capsys):
    silent = {name: value * 0 - 9 for name, value in WEIGHTS.items()}
    torch.save({"student": silent, "teacher": WEIGHTS}, "weights.pth")
    assert command() == 1
    assert "'student', 'teacher'. Choose one, as with --weights" in capsys.readouterr().err
    assert command("--weights", "teacher") == 0
