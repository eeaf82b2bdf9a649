"""The whole way from a checkout and a checkpoint to boxes, through the tests' own project."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import onnx_bev
from onnx_bev._cli.main import main
from tests.support import stock

torch = pytest.importorskip("torch")

from onnx_bev.torch._adapt import checkouts  # noqa: E402
from onnx_bev.torch._adapt.patches import Expression, Patch  # noqa: E402
from onnx_bev.torch._adapt.project import PROJECTS  # noqa: E402
from tests.tiny_project.record import PROJECT  # noqa: E402
from tests.tiny_project.support import CONFIG, MODEL, WEIGHTS, checkout, export, fork, run, sweep  # noqa: E402, F401

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_the_file_gives_upstreams_boxes_on_frames_that_it_never_saw():
    report = export()
    assert len(report.frames) == 5 and report.matched > 50 and report.guarded == []
    module = onnx_bev.torch.load_detector(CONFIG, "weights.pth")
    lowered = stock(onnx_bev.lower("out.onnx"), 1)
    with_a_nan = np.vstack([sweep(1), np.float32([5, 5, 0, np.nan])])
    for points in (
        sweep(1),
        with_a_nan,
        sweep(2, brightest=0.1),
        np.float32([[3, 3, 1, 1]]),
        sweep()[:0],
    ):
        expected = np.column_stack(module(torch.from_numpy(points)))
        for found in (run(points), lowered.run(None, {"points": points})):
            np.testing.assert_allclose(np.column_stack(found), expected, atol=1e-5)
    np.testing.assert_array_equal(run(with_a_nan)[0], run(sweep(1))[0])


def test_the_command(capsys):
    sweep().tofile("sweep.bin")
    assert main(["export", str(CONFIG), "weights.pth", "out.onnx", "sweep.bin"]) == 0
    printed = capsys.readouterr()
    assert "a detector of TinyDet for Cone, Barrel" in printed.out and "5 frames" in printed.out
    assert "warning" not in printed.out and "debug" not in printed.err
    np.float32([[3, 3, -1, 1]]).tofile("one.bin")
    assert main(["run", "out.onnx", "one.bin"]) == 0
    assert "Cone 0, Barrel 1" in capsys.readouterr().out


@pytest.mark.parametrize("for_few_points", [False, True])
def test_a_wrong_patch_fails_the_proof(for_few_points):
    wrong = Patch("tinydet.model:select", Expression("0.5", "0.8"), for_few_points=for_few_points)
    PROJECTS[-1] = dataclasses.replace(PROJECT, patches=[wrong])
    Path("out.onnx").write_text("proved earlier")
    with pytest.raises(onnx_bev.Error, match="rows are lost or moved"):
        export()
    assert Path("out.onnx").read_text() == "proved earlier"


def test_a_pipeline_that_differs_from_upstreams_fails_the_proof():
    data = MODEL.with_name("data.py")
    data.write_text(
        data.read_text().replace("    pillars = {}", "    pillars, points = {}, np.tanh(points)")
    )
    with pytest.raises(onnx_bev.Error, match="no export agrees"):
        export()


def test_an_empty_proof_writes_nothing():
    with pytest.raises(onnx_bev.Error, match="finds no boxes in any frame"):
        export([sweep(brightest=0.3)])
    assert not Path("out.onnx").exists()


def test_results_of_another_form_are_refused():
    fork("return boxes[kept],", "return boxes[kept][:, 0],")
    with pytest.raises(onnx_bev.Error, match=r"have the shapes \[\d+\], "):
        export()


def test_a_forks_own_branch_is_guarded():
    fork(
        "    kept = []\n",
        "    kept = []\n    if scores.max() > 0.999:\n        scores = scores / 2\n",
    )
    (line,) = export().guarded
    assert line == "model.py, line 11: `if scores.max() > 0.999:`"
    with pytest.raises(onnx_bev.InputError, match=r"scores\.max\(\) > 0\.999"):
        run(np.float32([[3, 3, 0, 2]]))


def test_guards_take_over_from_a_patch_that_does_not_fit(capsys):
    fork("len(passing) > 0", "passing.numel()")
    sweep().tofile("sweep.bin")
    assert main(["export", str(CONFIG), "weights.pth", "out.onnx", "sweep.bin", "--debug"]) == 0
    printed = capsys.readouterr()
    assert "debug: tinydet.model:select is not patched" in printed.err
    assert "`len(passing) > 0` 0 times" in printed.err
    assert "warning: the file refuses an empty frame: model.py, line 11" in printed.out
    assert len(run(sweep(1))[0])
    with pytest.raises(onnx_bev.InputError, match=r"passing\.numel"):
        run(sweep(brightest=0.1))


def test_a_guard_must_hold_on_the_users_own_frames():
    fork("len(passing) > 0", "passing.numel()")
    with pytest.raises(onnx_bev.Error, match=r"on frame 2 its file fails: model.py, line 11"):
        export([sweep(), sweep(brightest=0.3)])


@pytest.mark.parametrize(
    "use",
    [
        "torch.from_numpy(scores.numpy() > 0.5)",
        "torch.from_numpy(scores.numpy()).gt(0.5)",
        "torch.tensor(scores.numpy().round()).bool()",
        "(scores > 0.5 * isinstance(scores.numpy(), __import__('numpy').ndarray))",
    ],
)
def test_a_step_through_numpy_is_refused_with_its_line(use):
    fork("(scores > 0.5)", use)
    with pytest.raises(onnx_bev.Error, match=r"model.py, line 9: .*out of PyTorch"):
        export()


def test_an_array_that_is_never_used_does_no_harm():
    fork("    kept = []\n", "    kept, for_a_picture = [], scores.numpy()\n")
    assert export().guarded == []


def test_the_module_hides_no_exception_of_upstreams():
    fork(
        "    if len(passing) > 0:",
        "    if len(passing) == 0:\n        raise LookupError('mine')\n    if len(passing) > 0:",
    )
    module = onnx_bev.torch.load_detector(CONFIG, "weights.pth")
    with pytest.raises(LookupError, match="mine"):
        module(torch.from_numpy(sweep(brightest=0.1)))


def test_python_gets_the_commands_checks():
    with pytest.raises(onnx_bev.InputError, match=r"intensity.*fields="):
        export([sweep(brightest=255)])
    export([sweep(brightest=255)], fields="x,y,z,intensity/255")
    Path("weights.onnx").symlink_to("weights.pth")
    with pytest.raises(onnx_bev.Error, match=r"weights\.pth"):
        onnx_bev.torch.export_detector(CONFIG, "weights.pth", "weights.onnx", sweep())
    torch.save(WEIGHTS | {"aux.weight": torch.ones(1)}, "weights.pth")
    with pytest.warns(UserWarning, match="the config has no 'aux'"):
        export()


@pytest.mark.parametrize(
    ("name", "text", "project"),
    [
        ("second.txt", "CLASS_NAMES: [Car]\nMODEL:\n  NAME: SECONDNet", "OpenPCDet"),
        ("dumped.yaml", "model:\n  type: VoxelNet\ntest_dataloader: {}", "MMDetection3D"),
        ("new.py", "with read_base():\n    from .base import *", "MMDetection3D"),
        ("checkout/configs/both.py", "model = dict(CELL=1)\ntest_dataloader = None", "TinyDet"),
        ("both.py", "model = dict(CELL=1)\ntest_dataloader = None", "MMDetection3D"),
    ],
)
def test_a_project_is_recognised_by_its_config_and_its_checkout(name, text, project):
    Path(name).write_text(text, "utf-8-sig")
    assert checkouts.project_for(Path(name)).name == project


def test_a_config_of_no_project():
    Path("other.yaml").write_text("epochs: 3")
    with pytest.raises(
        onnx_bev.InputError,
        match=r"project that onnx_bev supports. Those are MMDetection3D and OpenPCDet",
    ):
        onnx_bev.torch.load_detector("other.yaml", "weights.pth")
