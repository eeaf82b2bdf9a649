"""No command loses a file, and a folder of results holds one run."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_bev._cli.main import main
from tests.support import parse

POINTS = np.ones((5, 4), "f4")
MODEL = """g (float[N, 4] points) => (float[N, 8] boxes)
    { changed = CHANGE(points)  boxes = Concat <axis = 1> (changed, changed) }"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("Abs", "Neg"):
        onnx.save(parse(MODEL.replace("CHANGE", name)), f"{name}.onnx")
    Path("sweeps").mkdir()
    for name in "ab":
        POINTS.tofile(f"sweeps/{name}.bin")


def command(words):
    return main(words.split())


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refused(words, capsys):
    """The error of a command that must fail and change nothing."""
    before = contents()
    capsys.readouterr()
    assert command(words) == 1
    assert contents() == before
    return capsys.readouterr().err


@pytest.mark.parametrize(
    "words",
    [
        "run Abs.onnx in/a.npz -o in",
        "run Abs.onnx points=in/a.npz -o ./in/../in/a.npz",
        "run Abs.onnx sweeps/a.bin --expect in/a.npz -o in/a.npz",
        "run Abs.onnx sweeps --expect in -o in",
        "run Abs.onnx sweeps/a.bin -o model.npz",
        "run Abs.onnx sweeps/a.bin --picture sweep.png",
        "run Abs.onnx sweeps/a.bin --plugin plugin -o plugin",
        "run heavy.onnx sweeps/a.bin -o weights",
        "lower Abs.onnx Abs.onnx",
        "lower heavy.onnx weights",
        "lower Abs.onnx plugin --plugin plugin",
        "convert Abs.onnx model.npz",
        "convert Abs.onnx in/a.npz --fix in/a.npz",
        "demo --scene scene.json -o front.png",
        "demo --scene scene.json -o sweep.png",
        "export config.py Abs.onnx Abs.onnx sweeps",
    ],
)
def test_no_output_replaces_an_input(words, capsys):
    if words.startswith("export"):
        pytest.importorskip("torch")
    Path("in").mkdir()
    np.savez("in/a.npz", points=POINTS)
    os.symlink("Abs.onnx", "model.npz")
    os.symlink("sweeps/a.bin", "sweep.png")
    Path("plugin").touch()
    Path("front.png").touch()
    Path("scene.json").write_text(
        '{"lidar": {"file": "sweeps/a.bin"}, "cameras": [{"image": "front.png"}]}'
    )
    heavy = parse("g (float[N, 4] points) => (float[N, 4] y) { y = Mul(points, w) }")
    heavy.graph.initializer.append(onnx.numpy_helper.from_array(POINTS[0], "w"))
    onnx.save(heavy, "heavy.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert "would replace the input" in refused(words, capsys)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("run absent.onnx sweeps/a.bin -o out.txt", "-o out.npz"),
        ("run absent.onnx sweeps/a.bin -o out.npz --format json", "-o out.json"),
        ("run absent.onnx sweeps/a.bin --picture it's.jpg", """--picture 'it'"'"'s.png'"""),
        ("run absent.onnx sweeps -o out.json", "-o out"),
        ("run absent.onnx sweeps --picture out.png", "--picture out"),
        ("demo -o out.jpg", "-o out.png"),
    ],
)
def test_a_wrong_suffix_is_refused_before_the_work(words, advice, capsys):
    assert refused(words, capsys).endswith(f"as in {advice}\n")


def test_the_results_and_the_picture_are_not_one_file(capsys):
    os.symlink("out.npz", "out.png")
    for flags in ("-o out.npz --picture out.png", "-o out --picture out"):
        assert "the same file" in refused(f"run Abs.onnx sweeps/a.bin {flags}", capsys)


def test_a_slash_asks_for_a_folder():
    assert command("run Abs.onnx sweeps/a.bin -o one/") == 0
    assert command("run Abs.onnx sweeps -o all.new/ --picture at_0.5") == 0
    assert all(map(os.path.isfile, ["one/a.npz", "all.new/b.npz", "at_0.5/b.png"]))


@pytest.mark.parametrize("suffix", ["npz", "json"])
def test_a_second_run_leaves_nothing_of_the_first(suffix):
    flags = f"sweeps -o out --picture out --format {suffix}"
    assert command(f"run Abs.onnx {flags}") == 0
    result, first = Path(f"out/b.{suffix}"), Path(f"out/b.{suffix}").read_bytes()
    result.chmod(0o600)
    Path("out/notes.txt").touch()
    Path("sweeps/a.bin").write_bytes(b"cut")
    assert command(f"run Neg.onnx {flags}") == 1
    assert sorted(os.listdir("out")) == [result.name, "b.png", "notes.txt"]
    assert result.read_bytes() != first and result.stat().st_mode & 0o777 == 0o600


def test_a_run_in_which_all_fails_keeps_the_earlier_results(capsys):
    assert command("run Abs.onnx sweeps -o out") == 0
    assert "wrote nothing" in refused("run Neg.onnx sweeps -o out --columns 7", capsys)


@pytest.mark.parametrize(
    ("first", "stale"),
    [("--format json", "a.json"), ("--picture out", "a.png"), ("", "b.npz")],
)
def test_results_that_a_run_would_not_replace_stop_it(first, stale, capsys):
    assert command(f"run Abs.onnx sweeps -o out {first}") == 0
    Path("sweeps/b.bin").unlink()
    assert f"such as {stale}" in refused("run Neg.onnx sweeps -o out", capsys)


def test_the_outputs_of_any_model_can_be_written_twice():
    onnx.save(parse("g (float[N, 4] points) => (float[N, 4] y) { y = Neg(points) }"), "m.onnx")
    assert [command("run m.onnx sweeps -o out --format json") for _ in range(2)] == [0, 0]


def test_a_users_own_files_stay(capsys):
    Path("sweeps/b.json").write_text('[{"box": "a label"}]')
    Path("sweeps/b.png").write_text("a photograph")
    for flags in ("-o sweeps --format json", "--picture sweeps"):
        assert "does not seem to be" in refused(f"run Abs.onnx sweeps {flags}", capsys)
    assert command("run Abs.onnx sweeps -o sweeps") == 0
    assert "also holds b.json and 1 more" in capsys.readouterr().err


def test_single_sweeps_may_share_a_folder_and_are_told(capsys):
    assert command("run Abs.onnx sweeps/a.bin -o out/") == 0
    assert not capsys.readouterr().err
    assert command("run Neg.onnx sweeps/b.bin -o out") == 0
    assert "out also holds a.npz, not from this run" in capsys.readouterr().err
