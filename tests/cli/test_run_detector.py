"""What `onnx-bev run` makes of a detector's metadata, and of folders as people keep them."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image, ImageDraw

from onnx_bev._cli.main import main
from onnx_bev._detector_info import KEY, Column, DetectorInfo
from tests.support import parse

# A box at each point, with the intensity as its score and z as its label.
MODEL = """g (float[N, 4] points) => (float[N, 7] boxes, float[N] scores, int64[N] labels)
    <int64[7] seven = {0, 1, 2, 3, 3, 3, 2}, int64 two = {2}, int64 three = {3}> {
        boxes = Gather <axis = 1> (points, seven)
        scores = Gather <axis = 1> (points, three)
        z = Gather <axis = 1> (points, two)
        labels = Cast <to = 7> (z)
    }"""
POINTS = np.float32([[10, 0, 1, 0.1], [20, 9, 1, 0.5], [30, -9, 2, 1]])
CLASSES = {1: "Car", 2: "Cyclist", 3: "Bus"}


def save_model(classes=CLASSES, last=("intensity", 0, 1), text=MODEL):
    model = parse(text)
    if classes:
        columns = [Column("x", 0, 70), Column("y", -20, 20), Column("z", -3, 3), Column(*last)]
        info = DetectorInfo("test", classes, list("xyzlwhr"), "", columns, None)
        onnx.helper.set_model_props(model, {KEY: info.to_json()})
    onnx.save(model, "m.onnx")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model()
    POINTS.tofile("one.bin")
    Path("sweeps").mkdir()
    for name in "ab":
        np.save(f"sweeps/{name}.npy", POINTS.astype("f8"))


def run(arguments):
    return main(["run", "m.onnx", *arguments.split()])


def load(name):
    return json.loads(Path(name).read_text(), parse_constant=pytest.fail)


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_counts_and_json(capsys):
    assert run("one.bin -o out.JSON") == 0
    printed = capsys.readouterr()
    assert "found Car 2, Cyclist 1, Bus 0\n" in printed.out and not printed.err
    boxes = load("out.JSON")
    assert boxes[0] == {
        "class": "Car",
        "label": 1,
        "score": 0.1,
        "box": [10, 0, 1, 0.1, 0.1, 0.1, 1],
    }
    assert [box["class"] for box in boxes] == ["Car", "Car", "Cyclist"]


def test_json_of_no_boxes_and_of_odd_ones():
    POINTS[:0].tofile("none.bin")
    np.float32([[1, 2, 9, np.nan]]).tofile("odd.bin")
    assert run("none.bin -o none.json") == run("odd.bin -o odd.json --picture odd.png") == 0
    assert load("none.json") == []
    assert [(box["class"], box["score"]) for box in load("odd.json")] == [("label 9", None)]


def test_json_without_metadata():
    save_model(None)
    assert run("one.bin -o boxes.json") == 0
    assert list(load("boxes.json")[0]) == ["label", "score", "box"]
    save_model(None, text=MODEL.replace("boxes", "features"))
    assert run("one.bin -o outputs.json") == 0
    assert load("outputs.json")["scores"] == [0.1, 0.5, 1]


def test_damaged_metadata_does_not_stop_a_run(capsys):
    model = parse(MODEL)
    onnx.helper.set_model_props(model, {KEY: "{"})
    onnx.save(model, "m.onnx")
    assert run("one.bin") == 0
    assert "is damaged" in capsys.readouterr().err


def test_names_are_drawn_and_printed_as_text(capsys, monkeypatch):
    drawn, draw = [], ImageDraw.ImageDraw.text

    def record(pen, place, text, *rest, **options):
        drawn.append(text)
        draw(pen, place, text, *rest, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record)
    save_model({1: "a\x1b[2J\nb", 2: "雪"})
    assert run("one.bin -o out.json --picture out.png") == 0
    assert "found a\\x1b[2J\\nb 2, 雪 1\n" in capsys.readouterr().out
    assert load("out.json")[2]["class"] == "雪"
    assert {"a\\x1b[2J\\nb: 2", "\\u96ea: 1", "\\u96ea"} <= set(drawn)
    assert Image.open("out.png").size == (1024, 1024)


@pytest.mark.parametrize(
    ("seen", "factors", "warned"),
    [
        (1, [1, 1, 1, 255], ["intensity"]),
        (255, [1, 1, 1, 1], ["intensity"]),
        (1, [1000, 1000, 1, 1], ["x", "y"]),
        (1, [-3, 4, 1, 1.5], []),
        (255, [1, 1, 1, 40], []),
        (255, [1, 1, 1, 0], []),
        (0, [1, 1, 1, 0.5], []),
    ],
)
def test_only_a_column_far_from_the_examples_is_warned_of(seen, factors, warned, capsys):
    save_model(last=("intensity", 0, seen))
    points = np.random.default_rng(0).uniform([0, -20, 0, 0], [70, 20, 3, 1], (500, 4)) * factors
    points[0, :2] = 1e6  # a stray point
    np.save("a.npy", points)
    assert run("a.npy") == 0
    assert [line.split("'")[1] for line in capsys.readouterr().err.splitlines()] == warned


def test_the_columns_names_choose_fields_and_the_flag_overrules_them(capsys):
    save_model(last=("rcs", 0, 1))
    Path("a.pcd").write_text(
        "FIELDS x y z intensity RCS\nDATA ascii\n1 2 3 51 0.5\nnan nan nan 0 0"
    )
    assert run("a.pcd -o a.json") == run("a.pcd --fields x,y,z,intensity/255 -o b.json") == 0
    assert [box["score"] for box in load("a.json") + load("b.json")] == [0.5, 0.2]
    assert "a.pcd: took the fields x, y, z, RCS\n" in capsys.readouterr().err


def test_fields_are_never_ignored(capsys):
    save_model(None)
    assert run("sweeps/a.npy --fields x,y,z,0 -o a.json") == 0
    assert load("a.json")[0]["score"] == 0
    assert run("sweeps/a.npy --fields x,y,z") == run("sweeps --fields x,y,z") == 1
    assert "--fields" in capsys.readouterr().out


def test_a_folder_gives_npz_or_json_and_says_things_once(capsys):
    assert run("sweeps/ -o boxes/ --picture pictures/ --fields x,y,z,intensity*255") == 0
    printed = capsys.readouterr()
    assert printed.out.count("found Car 2") == 2
    assert printed.err.count("took the fields") == printed.err.count("runs from") == 1
    assert "b.npy: warning: column 'intensity' is out of range too" in printed.err
    assert printed.out.endswith("wrote 2 files to boxes and 2 files to pictures\n")
    assert run("sweeps -o boxes --format json") == 0
    assert names_in("boxes") == ["a.json", "a.npz", "b.json", "b.npz"]
    assert len(load("boxes/b.json")) == 3


def test_no_name_stops_a_folder(monkeypatch):
    for name in ("a.bin", "a.pcd", "b\n雪.bin", "z.bin"):
        POINTS.tofile(Path("sweeps", name))
    Path("sweeps/a.pcd").write_text("FIELDS x y z i\nDATA ascii\n")
    Path("sweeps/c.bin").mkdir()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run("sweeps -o out") == 1
    sys.stdout.seek(0)
    lines = sys.stdout.read().splitlines()
    assert lines[1] == "a.pcd: error: its results would replace those of a.bin"
    assert lines[2].startswith("b\\n\\u96ea.bin: boxes")
    assert lines[-1] == "wrote 3 files to out" and len(names_in("out")) == 3


def test_a_folder_says_when_nothing_was_written(capsys):
    for name in "ab":
        Path(f"out/{name}.npz").mkdir(parents=True)
    assert run("sweeps -o out") == 1
    printed = capsys.readouterr()
    assert printed.out.endswith("wrote nothing to out\n")
    assert printed.err.endswith("2 of 2 sweeps failed; wrote nothing to out\n")


def test_one_sweeps_results_go_into_a_folder_that_exists():
    save_model()
    Path("out").mkdir()
    assert run("sweeps/a.npy -o out/ --format json --picture out/") == 0
    assert sorted(names_in("out")) == ["a.json", "a.png"]
