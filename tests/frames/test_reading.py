"""`read_frames`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from onnx_bev import Detector, InputError, read_frames
from tests.frames.support import echo_detector, lidar_at, posts_at

POINTS = np.arange(20, dtype="f4").reshape(4, 5)
TURNED = [[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
MOVED = [[1, 0, 0, 2], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
CAMERA = {"image": "front.png", "cam2img": np.eye(3).tolist(), "lidar2cam": MOVED}
LIDAR = {"file": "a.bin", "columns": 5}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    POINTS.tofile("a.bin")
    Image.new("L", (3, 2)).save("front.png")


def save(name, content):
    Path(name).write_text(json.dumps(content))


def names():
    return [frame.path.name for frame in read_frames(".")]


def test_a_sweep_comes_as_it_is_stored():
    np.save("b.npy", POINTS)
    Path("c.pcd").write_text("FIELDS x y z\nDATA ascii\n1 2 3")
    (flat,), (rows,), (named,) = map(read_frames, ["a.bin", "b.npy", "c.pcd"])
    assert np.array_equal(flat.points, POINTS.ravel()) and np.array_equal(rows.points, POINTS)
    assert named.points["y"].tolist() == [2]
    assert (flat.cameras, flat.time, flat.pose) == ([], None, None)


def test_a_frames_json():
    cameras = [CAMERA | {"name": "front"}, CAMERA]
    lidar = LIDAR | {"lidar2ego": MOVED}
    save("f.json", {"lidar": lidar, "cameras": cameras, "time": 1.5, "ego2global": TURNED})
    (frame,) = read_frames("f.json")
    assert np.array_equal(frame.points, POINTS) and frame.time == 1.5
    assert frame.pose[:3, 3].tolist() == [0, 2, 0]
    assert [camera.name for camera in frame.cameras] == ["front", "camera1"]
    assert frame.cameras[0].image.mode == "RGB" and frame.cameras[0].cam2lidar[0, 3] == -2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([], "not a frame"),
        ({}, "lacks the key 'lidar'"),
        ({"lidar": LIDAR | {"columns": 3}}, "do not divide into 3 columns"),
        ({"lidar": LIDAR | {"columns": 2.5}}, "'columns' is 2.5"),
        ({"lidar": {"file": "b.bin"}}, "b.bin: No such file"),
        ({"lidar": LIDAR, "time": "now"}, "'time' is 'now', expected a number"),
        ({"lidar": LIDAR, "cameras": [CAMERA | {"image": "b.png"}]}, "b.png: No such file"),
        ({"lidar": LIDAR, "cameras": [CAMERA | {"cam2img": MOVED}]}, "expected 3 x 3"),
    ],
)
def test_a_bad_json_is_refused_with_its_cause(content, cause):
    save("f.json", content)
    with pytest.raises(InputError, match=cause):
        list(read_frames("f.json"))


def test_a_folder_gives_each_frame_once():
    POINTS.tofile("b.bin")
    np.save("labels.npy", POINTS)
    save("labels.json", {"lidar": [1], "boxes": []})
    assert names() == ["a.bin", "b.bin"]
    save("c.json", {"lidar": LIDAR})
    assert names() == ["b.bin", "c.json"]


def test_a_jsons_boxes_are_its_frames_labels():
    boxes = [{"label": label, "box": [label] * 7} for label in (1, -1, 2)]
    save("f.json", {"lidar": LIDAR, "classes": ["car", "bus"], "boxes": boxes})
    (frame,) = read_frames("f.json")
    assert (frame.labelled.names, frame.labelled.boxes[:, 0].tolist()) == (
        ["bus", "label 2"],
        [1, 2],
    )


@pytest.mark.parametrize(
    ("step", "age", "sweeps", "rows"),
    [(0.1, 0, None, 24), (0.5, 0, None, 12), (0.5, 0, 2, 24), (0.1, 0.05, None, 12)],
    ids=["sweeps", "key frames", "key frames, as asked", "joined already"],
)
def test_frames_with_poses_are_joined_if_they_are_single_sweeps_in_a_row(step, age, sweeps, rows):
    Path("drive").mkdir()
    for number, time in enumerate([0, step]):
        np.save(
            f"drive/{number}.npy", np.column_stack([posts_at(time), np.ones(12), np.full(12, age)])
        )
        lidar = {"file": f"{number}.npy", "lidar2ego": np.eye(4).tolist()}
        save(
            f"drive/{number}.json",
            {"lidar": lidar, "time": time, "ego2global": lidar_at(time).tolist()},
        )
    _, frame = read_frames("drive", sweeps=sweeps)
    points = Detector(echo_detector(sweeps=10)).points(frame)
    np.testing.assert_allclose(points[:, :3], np.tile(posts_at(step), (rows // 12, 1)), atol=1e-4)


def test_choices_that_a_path_cannot_follow_are_refused():
    for choice, cause in (
        ({"topic": "/top"}, "no topics"),
        ({"split": "a"}, "no split"),
        ({"sweeps": 0}, "'sweeps' is 0"),
    ):
        with pytest.raises(InputError, match=cause):
            read_frames(".", **choice)
    (frame,) = read_frames(".", sweeps=3)
    frame.points[4::5] = 0
    with pytest.raises(InputError, match=r"read it with sweeps=1$"):
        Detector(echo_detector())(frame)


def test_npy_files_are_frames_in_a_folder_without_others():
    Path("a.bin").rename("._a.bin")
    with pytest.raises(InputError, match=r"holds no \.bin"):
        read_frames(".")
    for name in "ba":
        np.save(name, POINTS)
    assert names() == ["a.npy", "b.npy"]


def test_a_bad_frame_does_not_stop_the_others():
    Path("0.json").write_text('{"lidar": {"file"')
    frames = read_frames(".")
    with pytest.raises(InputError, match=r"0\.json: it is not plain JSON"):
        next(frames)
    assert next(frames).path == Path("a.bin")
    with pytest.raises(InputError, match="absent: No such file"):
        read_frames("absent")
