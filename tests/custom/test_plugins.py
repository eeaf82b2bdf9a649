"""`--plugin`."""

import sys

import numpy as np
import onnx
import pytest

from onnx_bev._cli.main import main
from tests.custom.support import model_of

PLUGIN = """
import onnx_bev
from beside_the_plugin import FACTOR

@onnx_bev.operator("plugged::Scale", inputs={"x": "float32[N]"}, outputs={"y": "float32[N]"})
def scale(x):
    return x * FACTOR

scale.lowering(lambda op, x: x * FACTOR)
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    x = np.float32([1, 2])
    np.save("x.npy", x)
    np.savez("y.npz", y=x * 3)
    onnx.save(model_of("plugged::Scale", {"x": x}), "m.onnx")


def test_only_the_flag_loads_it(tmp_path, capsys):
    (tmp_path / "plugged.py").write_text(PLUGIN)
    (tmp_path / "beside_the_plugin.py").write_text("FACTOR = 3")
    assert main(["check", "m.onnx"]) == 1
    assert "in a --plugin file" in capsys.readouterr().err
    for command in (
        "check m.onnx",
        "check m.onnx --ascend --cores 8 --ub-bytes 4096",
        "convert m.onnx converted.onnx",
        "lower m.onnx lowered.onnx",
        "run m.onnx x.npy --expect y.npz --profile",
    ):
        assert main([*command.split(), "--plugin", "plugged.py"]) == 0
    printed = capsys.readouterr().out
    assert "plugged::Scale" in printed and "0 onnx_bev nodes and 1 of your own" in printed
    assert main(["run", "lowered.onnx", "x.npy", "--expect", "y.npz"]) == 0


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "the plugin bad.py is not a file"),
        ("def f(:", "the plugin bad.py failed: SyntaxError"),
        ("\nraise SystemExit(0)", "bad.py, line 2 failed: SystemExit"),
        ("import onnx_bev\nonnx_bev.operator('A', inputs={}, outputs={})(abs)", "cannot define"),
    ],
)
def test_a_bad_plugin_is_a_short_error(code, message, tmp_path, capsys):
    if code:
        (tmp_path / "bad.py").write_text(code)
    assert main(["check", "m.onnx", "--plugin", "bad.py"]) == 1
    assert message in capsys.readouterr().err
