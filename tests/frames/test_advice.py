"""Following a refusal's advice gives the right points, and a newcomer's slip is named."""

import dataclasses

import numpy as np
import pytest

import onnx_bev
from onnx_bev._cli.main import main
from onnx_bev._detector_info import Column
from onnx_bev.frames import Frame
from onnx_bev.frames._advice import NeedsArguments
from onnx_bev.frames._points.formulas import parse_fields
from onnx_bev.frames._points.preparing import PointInput, prepare_points
from tests.frames.support import KITTI, echo_detector, stored

TARGET = PointInput(4, KITTI, [Column("intensity", 0, 1, usual=(0, 1))])


def test_advised_fields_have_the_right_units():
    points = stored("KITTI")
    names = "Points_0,Points_1,Points_2,intensity"
    frame = Frame(np.rec.fromarrays((points * [1, 1, 1, 255]).T, names=names))
    with pytest.raises(NeedsArguments, match=r"x, y and z are needed.*'intensity' runs") as refusal:
        prepare_points(frame, TARGET)
    advised = parse_fields(refusal.value.arguments["fields"])
    np.testing.assert_allclose(prepare_points(frame, TARGET, None, advised).points, points, 1e-6)


@pytest.mark.parametrize(("intensity", "is_noted"), [("intensity", True), ("intensity/255", False)])
def test_swapping_the_axes_does_not_hide_other_units(intensity, is_noted):
    frame = Frame(stored("nuScenes")[:, :4])
    notes = prepare_points(frame, TARGET, None, parse_fields(f"y,-x,z,{intensity}")).notes
    assert any("far from the detector's usual range" in note for note in notes) == is_noted


def test_a_sweep_that_is_not_cropped_gets_a_note():
    def is_noted(points, crops=True):
        target = PointInput(4, dataclasses.replace(KITTI, crops_to_camera=crops))
        return any("not cropped" in note for note in prepare_points(Frame(points), target).notes)

    points = stored("KITTI")
    assert is_noted(points)
    assert not is_noted(points, crops=False)
    assert not is_noted(points[abs(points[:, 1]) < 0.85 * points[:, 0]])


@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize("has_index", [False, True])
def test_a_csv_file_as_pandas_writes_an_array(has_header, has_index, tmp_path):
    pytest.importorskip("pyarrow")
    points = stored("KITTI")[:40]
    rows = [["", 0, 1, 2, 3]] * has_header + [[row, *point] for row, point in enumerate(points)]
    lines = (",".join(map(str, row if has_index else row[1:])) for row in rows)
    (tmp_path / "a.csv").write_text("\n".join(lines))
    (frame,) = onnx_bev.read_frames(tmp_path / "a.csv")
    np.testing.assert_array_equal(frame.points.astype("f4"), points)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run a.bin m.onnx", "the model comes first"),
        ("run m.onnx a.bin b.bin", "give their folder"),
        ("run m.onnx a.bin -o absent/a.json", "there is no folder absent"),
        ("export a.pth a.yaml out.onnx a.bin", "the order is"),
        ("export a.yaml a.pth a.bin out.onnx", "the order is"),
    ],
)
def test_a_slip_in_the_command(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    echo_detector("m.onnx", KITTI)
    for name in ("a.bin", "b.bin"):
        stored("KITTI").tofile(name)
    assert main(words.split()) == 1
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out
