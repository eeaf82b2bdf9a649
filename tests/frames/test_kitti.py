"""KITTI's folders, result lines and average precision."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from onnx_bev import Detector, InputError, read_frames
from onnx_bev.frames import Detections, score_kitti, write_kitti
from tests.frames.support import KITTI, command, echo_detector
from tests.support import SHARED, needs_shared

CALIBRATION = """P2: 700 0 600 70 0 700 180 0 0 0 1 0
R0_rect: 1 0 0 0 1 0 0 0 1
Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -1
"""
# In view, in view, to the left of the image, and behind the camera.
POINTS = np.float32([[11, -2, -1, 0.9], [31, 5, -1, 0.4], [11, 20, -1, 0.5], [-9, 0, -1, 0.5]])
LABEL = "Car 0 0 0 0 0 0 0 1.5 2 4 2 1.75 10 -1.5708"
DONT_CARE = "DontCare -1 -1 -10 500 0 700 100 -1 -1 -1 -1000 -1000 -1000 -10"


@pytest.fixture(autouse=True)
def folder(in_tmp_path):
    for part in ("velodyne", "calib", "image_2", "label_2"):
        os.makedirs(f"kitti/training/{part}")
    for name in ("000001", "000002"):
        POINTS.tofile(f"kitti/training/velodyne/{name}.bin")
        Path(f"kitti/training/calib/{name}.txt").write_text(CALIBRATION)
        Path(f"kitti/training/label_2/{name}.txt").write_text(f"{LABEL}\n{DONT_CARE}\n")
        Image.new("1", (1200, 360)).save(f"kitti/training/image_2/{name}.png")


def first_frame():
    return next(read_frames("kitti/training"))


@pytest.mark.parametrize(("crops", "kept"), [(True, 2), (False, 4)])
def test_points_are_cropped_unless_the_config_says_not_to(crops, kept):
    detector = Detector(echo_detector(None, KITTI, crops_to_camera=crops))
    assert np.array_equal(detector.points(first_frame()), POINTS[:kept])


def test_the_camera_and_the_labels_are_in_the_lidars_frame():
    frame = first_frame()
    np.testing.assert_allclose(frame.cameras[0].cam2lidar[:3, 3], [1, 0.1, 0], atol=1e-9)
    np.testing.assert_allclose(frame.labelled.boxes, [[11, -2, -1, 4, 2, 1.5, 0]], atol=1e-4)
    assert frame.labelled.names == ["Car"]


def test_a_result_line():
    """The box reaches from 8 to 12 m ahead of the camera, 1 to 3 m right, and 0.25 to 1.75 m down."""
    boxes = np.array(
        [[11, -2, -1, 4, 2, 1.5, 0], [11, 30, -1, 4, 2, 1.5, 0], [-9, 0, -1, 4, 2, 1.5, 0]]
    )
    found = Detections(boxes, np.float32([0.123456, 1, 1]), np.zeros(3), ["fire truck"] * 3)
    write_kitti("out.txt", first_frame(), found)
    name, *numbers = Path("out.txt").read_text().split()
    rectangle = [600 + 770 / 12, 180 + 175 / 12, 600 + 2170 / 8, 180 + 1225 / 8]
    alpha = -np.pi / 2 - np.arctan(2 / 11)
    expected = [-1, -1, alpha, *rectangle, 1.5, 2, 4, 2, 1.75, 10, -np.pi / 2, 0.123456]
    assert (name, numbers[-1]) == ("fire_truck", "0.123456")
    np.testing.assert_allclose(np.array(numbers, float), expected, atol=1e-4)


def test_the_command_replaces_its_results_and_never_labels(capsys):
    echo_detector("m.onnx", KITTI)
    run = "run m.onnx kitti/training --format kitti -o"
    assert (
        command(f"{run} out --min-score 2") == command(f"{run} out") == command(f"{run} out") == 0
    )
    assert len(Path("out/000002.txt").read_text().splitlines()) == 2
    Path("val.txt").write_text("000002\r\n")
    assert command(f"{run} val --split val.txt") == 0 and os.listdir("val") == ["000002.txt"]
    shutil.copytree("kitti/training/label_2", "labels")
    for words, cause in {
        f"{run} out --split val.txt": "results of an earlier run",
        f"{run} kitti/training/label_2": "would replace the input",
        f"{run} labels": "does not seem to be an earlier result",
        "run m.onnx kitti": "Did you mean kitti/training?",
    }.items():
        assert command(words) == 1 and cause in capsys.readouterr().err


def test_a_frame_without_its_image_or_calibration_says_so():
    Path("kitti/training/image_2/000001.png").unlink()
    Path("kitti/training/calib/000002.txt").write_text(CALIBRATION.replace("P2", "P3"))
    frames = read_frames("kitti/training")
    with pytest.raises(InputError, match=r"there is no .*000001\.png"):
        Detector(echo_detector(None, KITTI))(next(frames))
    with pytest.raises(InputError, match="no line 'P2:' with 12 numbers"):
        next(frames)


def line(name="Car", left=0, pixels=50, occlusion=0, x=0, y=1.5, turn=0.5, score=""):
    return f"{name} 0 {occlusion} 0 {left} 0 {left + 80} {pixels} 1.5 2 4 {x} {y} 20 {turn} {score}"


def save(labels, results):
    """80 frames, each with those lines. Scores fall from frame to frame."""
    for folder, lines in (("labels", labels), ("results", results)):
        os.makedirs(folder, exist_ok=True)
        for number in range(80):
            text = "\n".join(lines).replace("SCORE", str(1 - number / 100))
            Path(f"{folder}/{number:06}.txt").write_text(text)


HIT, ELSEWHERE = line(score="SCORE"), {"left": 550, "x": 9}
ALL, NONE, HALF = [100] * 3, [0] * 3, [50] * 3


@pytest.mark.parametrize(
    ("labels", "results", "in_2d", "bev", "in_3d"),
    [
        ([line()], [HIT], ALL, ALL, ALL),
        ([line()], [], NONE, NONE, NONE),
        ([line()], [line(y=2, score="SCORE")], ALL, ALL, NONE),
        ([line()], [line(turn=-0.5, score="SCORE")], ALL, NONE, NONE),
        ([line(), line(**ELSEWHERE)], [HIT], HALF, HALF, HALF),
        ([line()], [HIT, HIT], HALF, HALF, HALF),
        ([line(), line(**ELSEWHERE, occlusion=2)], [HIT], *[[100, 100, 50]] * 3),
        ([line(), line(**ELSEWHERE, pixels=40)], [HIT], *[[100, 50, 50]] * 3),
        ([line()], [HIT, line(**ELSEWHERE, pixels=30, score="SCORE")], *[[100, 50, 50]] * 3),
        ([line(), line("Van", **ELSEWHERE)], [HIT, line(**ELSEWHERE, score=2)], ALL, ALL, ALL),
        ([line(), DONT_CARE], [HIT, line(**ELSEWHERE, score="SCORE")], ALL, HALF, HALF),
    ],
)
def test_average_precision(labels, results, in_2d, bev, in_3d):
    save(labels, results)
    scores = score_kitti("results", "labels")
    assert scores["Car"] == {"2d": in_2d, "bev": bev, "3d": in_3d}
    assert scores["Cyclist"]["3d"] == NONE


def test_a_rotation_turns_x_away_from_z():
    """Moved 0.5 m along its length the IoU is 0.78. With the other sense of rotation it is 0.6."""
    moved = line(x=0.35, turn=np.pi / 4, score="SCORE").replace(" 20 ", " 19.65 ")
    save([line(turn=np.pi / 4)], [moved])
    assert score_kitti("results", "labels")["Car"]["bev"] == ALL


def test_which_frames_are_scored(capsys):
    save([line()], [HIT])
    Path("results/000003.txt").unlink()
    Path("val.txt").write_text("000003\n000004\n")
    assert command("score results labels -o scores.json") == 0
    printed = capsys.readouterr()
    assert "on 79 frames" in printed.out and "1 of the 80 labelled frames" in printed.err
    assert json.loads(Path("scores.json").read_text())["Car"]["3d"] == ALL
    assert command("score results labels --split val.txt") == 1
    assert "results lacks 1 of the 2 names" in capsys.readouterr().err
    assert command("score labels results") == 1
    assert "has no labels for" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (line(), "has no score"),
        (line(score="nan"), "not finite"),
        (line(score="0,5"), "'0,5'"),
        ("Car 1", "2 values"),
    ],
)
def test_a_bad_line_is_named(text, cause):
    save([line()], ["", text])
    with pytest.raises(InputError, match=rf"000000\.txt: line 2.*{cause}"):
        score_kitti("results", "labels")


@needs_shared
def test_the_scores_are_those_of_openpcdets_evaluator():
    stored = json.loads((SHARED / "frames/kitti_scores.json").read_text())
    for folder in ("labels", "results"):
        os.mkdir(folder)
        for name, lines in stored[folder].items():
            Path(f"{folder}/{name}.txt").write_text("\n".join(lines))
    for name, kinds in score_kitti("results", "labels").items():
        for kind, values in kinds.items():
            assert values == pytest.approx(stored["ap"][name][kind], abs=1e-3)
