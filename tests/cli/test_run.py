"""What `onnx-bev run` does beyond one run: comparing, profiling, and folders of sweeps."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from onnx_bev._cli.main import main
from onnx_bev._comparing import Tolerance, compare
from tests.runtime.test_session import NESTED
from tests.support import parse

POINTS = np.arange(20, dtype="f4").reshape(5, 4)
MODEL = """g (float[N, 4] points, float scale) => (float[N, 4] scaled, int64[2] size)
    { scaled = Mul(points, scale)  size = Shape(points) }"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL), "m.onnx")
    np.save("scale.npy", 2.0)
    POINTS.tofile("one.bin")


def run(arguments):
    return main(["run", "m.onnx", "scale.npy", *arguments.split()])


@pytest.mark.parametrize(
    ("stored", "flags", "status", "text"),
    [
        ({"scaled": POINTS * 2, "size": [5, 4]}, "", 0, "[5, 4], largest error 0\n"),
        ({"arr_0": POINTS * 2, "arr_1": [5, 4]}, "", 0, "[2], largest error 0\n"),
        ({"scaled": POINTS * 2 + 0.25}, "", 1, "largest error 0.25; 20 of 20"),
        ({"scaled": POINTS * 2 + 0.25}, "--atol 0.3", 0, "not compared"),
        ({"scaled": POINTS * 2.1}, "--rtol 0.1", 0, "largest error 1.9"),
        ({"scaled": POINTS[:1]}, "", 1, "its shape is [5, 4], expected [1, 4]"),
        ({"size": [5, 5]}, "", 1, "such as 4 at [1], expected 5"),
        ({"scale": 1}, "", 1, "did you mean 'scaled'"),
        ({}, "", 1, "holds no outputs"),
    ],
)
def test_expect(stored, flags, status, text, capsys):
    np.savez("expected.npz", **stored)
    assert run(f"one.bin --expect expected.npz {flags}") == status
    assert text in "".join(capsys.readouterr())


def test_expect_a_test_data_folder():
    Path("case/test_data_set_0").mkdir(parents=True)
    for status, factor in ((0, 2), (1, 3)):
        onnx.save_tensor(
            onnx.numpy_helper.from_array(POINTS * factor), "case/test_data_set_0/output_0.pb"
        )
        assert run("one.bin --expect case") == status


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([np.nan], [1.0], False),
        ([1.0], [np.nan], False),
        ([1.0, -np.inf], [1.0, np.inf], False),
        ([2**62], [2**62 + 1], False),
        (np.uint8([0]), np.uint8([1]), False),
        ([], [], True),
    ],
)
def test_awkward_values(actual, expected, agrees):
    assert compare(np.array(actual), np.array(expected), Tolerance()).agrees == agrees


def test_profile_names_our_nodes_and_counts_a_loop_once(capsys):
    onnx.save(parse(NESTED), "nested.onnx")
    np.savez("in.npz", x=np.ones((2, 2)), steps=3, flag=True)
    assert main(["run", "nested.onnx", "in.npz", "--profile"]) == 0
    rows = {name: rest for name, *rest in map(str.split, capsys.readouterr().out.splitlines()[2:])}
    assert rows["onnx_bev::SelectWithBytesMask"][0] == "3" and rows["Loop"][0] == "1"
    assert all(float(milliseconds) >= 0 for _, milliseconds, _ in rows.values())
    assert not list(Path().glob("*.json"))


def test_a_folder_of_sweeps(capsys):
    Path("sweeps").mkdir()
    for rows in (1, 2, 3):
        POINTS[:rows].tofile(f"sweeps/{rows}.bin")
    Path("sweeps/._1.bin").write_bytes(b"macOS")
    Path("sweeps/notes.txt").touch()
    assert run("sweeps -o out") == 0
    printed = capsys.readouterr()
    assert "2.bin: scaled: float32 [2, 4]" in printed.out and not printed.err
    assert np.load("out/3.npz")["scaled"].tolist() == (POINTS[:3] * 2).tolist()
    assert run("points=sweeps --expect out") == 0

    Path("sweeps/0.bin").write_bytes(b"cut")
    assert run("sweeps -o again") == 1
    assert "1 of 4 sweeps failed" in capsys.readouterr().err
    assert sorted(path.name for path in Path("again").iterdir()) == ["1.npz", "2.npz", "3.npz"]


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_pcd_fields_go_by_their_names(encoding, rows):
    pypcd4 = pytest.importorskip("pypcd4")
    columns = np.column_stack([POINTS[:, 3], np.ones(5), POINTS[:, :3]])[:rows]
    types = (np.uint8, np.uint16, np.float64, np.float32, np.float32)
    cloud = pypcd4.PointCloud.from_points(
        list(columns.T), ("intensity", "ring", "x", "y", "z"), types
    )
    cloud.save("cloud.PCD", pypcd4.Encoding(encoding))
    assert run("cloud.PCD -o out.npz") == 0
    assert np.load("out.npz")["scaled"].tolist() == (POINTS[:rows] * 2).tolist()


def test_a_pcd_that_is_cut_short_or_lacks_a_field(capsys):
    pypcd4 = pytest.importorskip("pypcd4")
    pypcd4.PointCloud.from_xyz_points(POINTS[:, :3]).save("xyz.pcd")
    pypcd4.PointCloud.from_xyzi_points(POINTS).save("cut.pcd")
    Path("cut.pcd").write_bytes(Path("cut.pcd").read_bytes()[:-16])
    assert (run("xyz.pcd"), run("cut.pcd")) == (1, 1)
    errors = capsys.readouterr().err
    assert "but 4 are needed" in errors and "its header says 5" in errors


DETECTOR = """g (float[N, 4] points, float scale, float[1, n, 9] given, int64[n] classes)
    => (float[1, n, 9] boxes, int64[n] labels, float[N, 8] features) {
        boxes = Identity(given)  labels = Identity(classes)
        features = Concat <axis = 1> (points, points)
    }"""


def save_detector(rows, text=DETECTOR):
    onnx.save(parse(text), "m.onnx")
    np.savez("boxes.npz", given=np.reshape(rows, (1, -1, 9)), classes=np.arange(len(rows)))


def test_a_picture_shows_boxes_where_they_are():
    corners = np.float32([[0, -50, 0, 0], [100, 50, 0, 0]]).repeat(9, axis=0)
    corners.tofile("one.bin")
    along_x, along_y = [75, 25, 0, 30, 4, 1, 0, 0, 0], [25, -25, 0, 30, 4, 1, np.pi / 2, 0, 0]
    save_detector([along_x, along_y, [np.nan] * 9, [1e30] * 9])
    assert run("points=one.bin boxes.npz --picture out.png") == 0
    pixels = np.asarray(Image.open("out.png"))

    def at(x, y):  # the view is 110 m wide, around the middle of the points
        row, column = round(512 - y * 1024 / 110), round(512 + (x - 50) * 1024 / 110)
        return pixels[row - 1 : row + 2, column - 1 : column + 2].max(axis=(0, 1))

    assert at(87, 25).argmax() == 0 and at(25, -13).argmax() == 1  # the lines to their fronts
    assert at(63, 27).any() and not at(63, 25).any()  # an outline, and nothing inside it
    assert at(87, 25).any() and not at(75, 37).any() and not at(37, -25).any()


def test_a_picture_widens_for_a_box_beyond_the_points():
    np.float32([[0, -50, 0, 0], [100, 50, 0, 0]]).repeat(9, axis=0).tofile("one.bin")
    save_detector([[-50, 0, 0, 4, 4, 1, 0, 0, 0]])
    assert run("points=one.bin boxes.npz --picture out.png") == 0
    pixels = np.asarray(Image.open("out.png"))
    assert pixels[511:514, round(512 - 74 * 1024 / 165)].any()  # 165 m wide, around x = 25


def test_pictures_of_a_folder_and_of_nothing():
    Path("sweeps").mkdir()
    POINTS.tofile("sweeps/a.bin")
    POINTS[:0].tofile("sweeps/b.bin")
    save_detector([])
    assert run("points=sweeps boxes.npz --picture pictures") == 0
    assert sorted(path.name for path in Path("pictures").iterdir()) == ["a.png", "b.png"]


def test_a_picture_needs_one_output_of_boxes(capsys):
    assert run("one.bin --picture out.png") == 1
    assert "output with boxes" in capsys.readouterr().err
    save_detector([], DETECTOR.replace("boxes", "result"))
    assert run("points=one.bin boxes.npz --picture out.png") == 1
    assert "it found 'result' and 'features'" in capsys.readouterr().err
    assert not Path("out.png").exists()
