"""What `onnx-bev run` makes of a detector's metadata, and of folders as people keep them."""

import io
import json
import shlex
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


def save_model(classes=CLASSES, last=("intensity", 0, 1), text=MODEL, convention=""):
    model = parse(text)
    if classes:
        columns = [Column("x", 0, 70), Column("y", -20, 20), Column("z", -3, 3), Column(*last)]
        info = DetectorInfo("test", classes, list("xyzlwhr"), convention, columns, None)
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
    np.float32([[1, 2, 9, -1]]).tofile("odd.bin")
    save_model(text=MODEL.replace("scores = Gather", "scores = Sqrt(fourth) fourth = Gather"))
    assert run("none.bin -o none.json") == run("odd.bin -o odd.json --picture odd.png") == 0
    assert load("none.json") == []
    assert [(box["class"], box["score"]) for box in load("odd.json")] == [("label 9", None)]


@pytest.mark.parametrize(
    ("convention", "z_at"),
    [("x, y and z are the box's middle", "middle"), ("its middle, and z its bottom", "bottom")],
)
def test_json_keeps_the_files_numbers_and_says_where_z_is(convention, z_at):
    save_model(convention=convention)
    assert run("one.bin -o out.json") == 0
    assert [(box["box"][2], box["z_at"]) for box in load("out.json")] == [
        (z, z_at) for z in POINTS[:, 2]
    ]


def test_min_score_holds_for_every_result(capsys):
    assert run("one.bin --min-score 0.5 -o out.json --picture some.png") == 0
    assert "found Car 1, Cyclist 1, Bus 0" in capsys.readouterr().out
    assert [box["score"] for box in load("out.json")] == [0.5, 1]
    assert run("one.bin --min-score 0.5 -o out.npz") == run("one.bin --picture all.png") == 0
    assert [array.shape for array in np.load("out.npz").values()] == [(2, 7), (2,), (2,)]
    assert np.load("out.npz")["boxes"][:, 0].tolist() == [20, 30]
    assert not np.array_equal(Image.open("some.png"), Image.open("all.png"))


def test_min_score_is_never_ignored(capsys):
    save_model(None, text=MODEL.replace("scores", "others"))
    assert run("one.bin --min-score 0.5") == 1
    assert "needs a model whose outputs are boxes, scores" in capsys.readouterr().err


def test_a_frames_json_is_an_input_and_its_files_are_safe(capsys):
    Image.new("RGB", (2, 2)).save("front.png")
    camera = {"image": "front.png", "cam2img": np.eye(3).tolist(), "lidar2cam": np.eye(4).tolist()}
    Path("frame.json").write_text(json.dumps({"lidar": {"file": "one.bin"}, "cameras": [camera]}))
    assert run("frame.json -o out.json") == 0 and len(load("out.json")) == 3
    assert run("frame.json --picture front.png") == run("frame.json -o . --format json") == 1
    assert capsys.readouterr().err.count("would replace the input") == 2


def test_json_without_metadata():
    save_model(None)
    assert run("one.bin -o boxes.json") == 0
    assert list(load("boxes.json")[0]) == ["label", "score", "box"]
    save_model(None, text=MODEL.replace("boxes", "features"))
    assert run("one.bin -o outputs.json") == 0
    assert load("outputs.json")["scores"] == [0.1, 0.5, 1]


@pytest.mark.parametrize(
    "damage",
    [
        {"classes": []},
        {"columns": [{"name": name, "least": 0, "greatest": 10**400} for name in "xyzi"]},
        {"columns": [{"name": name, "least": 0, "greatest": float("nan")} for name in "xyzi"]},
        {"columns": [{"name": name, "least": 1, "greatest": 0} for name in "xyzi"]},
        {"columns": [{"name": name, "least": 0, "greatest": 1} for name in "xyzit"]},
        {"columns": []},
        {"grid_range": [0, 1]},
        {"age_column": "absent"},
        {"unused_columns": [[]]},
        {"drops_flagged_points": "no"},
        {"crops_to_camera": 0},
        {"sweeps": 0},
    ],
)
def test_damaged_metadata_stops_a_run_unless_the_fields_are_given(damage, capsys):
    model = onnx.load("m.onnx")
    saved = json.loads(model.metadata_props[0].value)
    onnx.helper.set_model_props(model, {KEY: json.dumps(saved | damage)})
    onnx.save(model, "m.onnx")
    assert (run("one.bin"), run("one.bin --fields x,y,z,intensity")) == (1, 0)
    error, warning = capsys.readouterr().err.splitlines()
    assert "is damaged" in error and "--fields" in error and "is damaged" in warning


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
    assert {"a\\x1b[2J\\nb: 2", "\\u96ea: 1", "\\u96ea 1.00"} <= set(drawn)
    assert Image.open("out.png").size == (1024, 1024)


STREET = np.random.default_rng(0).uniform([0, -20, 1, 0], [70, 20, 3, 1], (480, 4)).astype("f4")


@pytest.mark.parametrize(
    ("seen", "stored"),
    [
        (1, STREET * np.float32([1, 1, 1, 255])),
        (255, STREET),
        (1, STREET * np.float32([1000, 1000, 1000, 255])),
        (1, np.column_stack([STREET * np.float32([1, 1, 1, 255]), STREET[:, 0].round()])),
    ],
    ids=["up to 255", "up to 1", "millimetres", "five columns"],
)
def test_a_refusal_ends_in_the_flags_that_mend_it(seen, stored, capsys):
    save_model(last=("intensity", 0, seen))
    stored.tofile("a.bin")
    assert run("a.bin -o out.npz") == 1 and not Path("out.npz").exists()
    flags = shlex.split(capsys.readouterr().err.partition(", pass ")[2])
    assert main(["run", "m.onnx", "a.bin", "-o", "out.npz", *flags]) == 0
    np.testing.assert_allclose(np.load("out.npz")["boxes"][:, :3], STREET[:, :3], rtol=1e-6)
    np.testing.assert_allclose(np.load("out.npz")["scores"], STREET[:, 3] * seen, rtol=1e-6)


def test_a_detectors_points_are_checked_in_any_file(capsys):
    bright = STREET * np.float32([1, 1, 1, 255])
    np.savez("a.npz", points=bright)
    Path("case").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(bright), "case/input_0.pb")
    assert run("a.npz") == run("case") == 1
    assert run("a.npz --fields x,y,z,intensity/255") == 0


def test_every_sweep_gets_its_warning(capsys):
    for name in "ab":
        np.save(f"sweeps/{name}.npy", np.vstack([POINTS, [1, 1, 1, np.inf]]))
    assert run("sweeps") == 0
    assert capsys.readouterr().err.count("warning: left out 1 of 4 points") == 2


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
    assert printed.err.count("took the fields") == 1
    assert printed.out.endswith("wrote 2 files to boxes and 2 files to pictures\n")
    assert run("sweeps -o lists --format json") == 0
    assert names_in("boxes") + names_in("lists") == ["a.npz", "b.npz", "a.json", "b.json"]
    assert len(load("lists/b.json")) == 3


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
