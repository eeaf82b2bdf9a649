"""ROS recordings, and joining their sweeps."""

import gc
import io
import os
import struct
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from onnx_bev import Detector, Error, InputError, read_frames
from onnx_bev.frames import Frame
from onnx_bev.frames._examples import examples_in, read_examples
from onnx_bev.frames._readers.ahead import one_ahead
from onnx_bev.frames._readers.paths import Choices
from tests.frames.bags import START, Bag
from tests.frames.support import (
    CAMERA_MOUNT,
    INTRINSICS,
    KITTI,
    LIDAR_MOUNT,
    NUSCENES,
    command,
    echo_detector,
    lidar_at,
    posts_at,
    turned,
    vehicle_at,
)

pytestmark = [
    pytest.mark.usefixtures("in_tmp_path"),
    pytest.mark.filterwarnings("error::UserWarning"),
]


def joined(path, config=3, **choices):
    detector = Detector(echo_detector(sweeps=config))
    return [detector.points(frame) for frame in read_frames(path, **choices)]


def assert_joined(points, number, ages):
    """In a world that stands still, each earlier sweep lands on the newest."""
    np.testing.assert_allclose(
        points[:, :3], np.tile(posts_at(number / 10), (len(ages), 1)), atol=1e-4
    )
    np.testing.assert_allclose(points[:, 4], np.repeat(ages, 12), atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "compression", "drive"),
    [
        ("bag", None, {}),
        ("bag", "LZ4", {"poses": "odometry"}),
        ("db3", None, {"delay": 0.7}),
        ("db3", "FILE", {}),
        ("mcap", "MESSAGE", {"poses": "odometry"}),
    ],
)
def test_sweeps_are_moved_by_the_poses_at_their_own_stamps(kind, compression, drive):
    frames = joined(Bag(kind).drive(**drive).write(compression=compression))
    assert len(frames) == 5
    for number, points in enumerate(frames):
        assert_joined(points, number, [0, 0.1, 0.2][: number + 1])


@pytest.mark.parametrize(
    "cloud",
    [
        {"height": 3, "row_padding": 5},
        {"layout": [("intensity", ">u2"), ("z", ">f8"), ("y", ">f8"), ("x", ">f8")]},
        {
            "layout": [
                *((axis, "f4") for axis in "xyz"),
                ("_", "u1", 3),
                ("intensity", "u1"),
                ("normal", "f4", 2),
            ]
        },
    ],
)
def test_any_layout_of_a_cloud(cloud):
    (frame,) = read_frames(Bag().drive(1, **cloud).write() / "drive.mcap")
    np.testing.assert_allclose(frame.points["y"], posts_at(0)[:, 1], atol=1e-5)
    assert frame.points["intensity"].tolist() == list(range(1, 13))
    assert set(frame.points.dtype.names) <= {*"xyz", "intensity", "normal_0", "normal_1"}
    assert (frame.name, frame.time) == ("000000", START)
    np.testing.assert_allclose(frame.lidar2ego, turned(*LIDAR_MOUNT), atol=1e-9)


def test_the_users_number_of_sweeps_overrules_the_configs():
    path = Bag().drive(20).write()
    assert_joined(joined(path, sweeps=1)[4], 4, [0])
    assert_joined(joined(path, sweeps=19)[19], 19, np.arange(19) / 10)
    with pytest.raises(InputError, match=r"only 16 are kept\. Read it with sweeps=19"):
        joined(path, config=19)


def test_fields_shift_the_points_after_they_are_moved():
    *_, frame = read_frames(Bag().drive().write())
    points = Detector(echo_detector(sweeps=2)).points(frame, fields="-y,x,z-1,intensity,0")
    assert_joined(points[:, [1, 0, 2, 3, 4]] * [1, -1, 1, 1, 1] + [0, 0, 1, 0, 0], 4, [0, 0.1])


def test_odom_is_taken_before_a_map_that_jumps():
    bag = Bag().drive()
    for number in range(-1, 7):
        bag.tf(number / 10, "map", "odom", (number % 2 * 5, 0, 0, 0))
    assert_joined(joined(bag.write())[4], 4, [0, 0.1, 0.2])


@pytest.mark.parametrize("mount_on_tf", [False, True])
def test_without_poses_only_single_sweeps_run(mount_on_tf, capsys):
    bag = Bag().drive(poses=None)
    for number in range(-1, 7) if mount_on_tf else ():  # which shows no driving
        bag.tf(number / 10, "base_link", "lidar", LIDAR_MOUNT)
    bag.write()
    echo_detector("m.onnx", sweeps=10)
    assert command("run m.onnx drive -o out") == 1 and not list(Path().glob("out/*"))
    assert "read it with --sweeps 1" in "".join(capsys.readouterr())
    assert command("run m.onnx drive --sweeps 1 -o out") == 0
    assert sorted(os.listdir("out")) == [f"00000{number}.npz" for number in range(5)]


def test_no_pose_is_made_up_in_a_long_gap_and_no_sweep_joined_across_a_jump():
    bag = Bag().drive(2)
    for seconds in (4, 20):
        bag.cloud(seconds)
    for seconds in (19.99, 20.01):
        bag.tf(seconds, "odom", "base_link", vehicle_at(seconds))
    frames = list(read_frames(bag.write()))
    assert [frame.pose is None for frame in frames] == [False, False, True, False]
    assert frames[0].scene == frames[2].scene != frames[3].scene and not frames[3].earlier


def test_one_of_several_lidars_must_be_chosen(capsys):
    bag = Bag().drive()
    bag.cloud(0, "/rear")
    bag.write()
    echo_detector("m.onnx", KITTI)
    assert command("run m.onnx drive") == command("run m.onnx drive --topic /tf") == 1
    assert capsys.readouterr().err.count("one of /points, /rear, as in --topic /points") == 2
    assert len(list(read_frames("drive", topic="rear"))) == 1


@pytest.mark.parametrize(
    ("kind", "compression"),
    [("bag", None), ("bag", "LZ4"), ("db3", None), ("mcap", None), ("mcap", "STORAGE")],
)
@pytest.mark.parametrize("keeps_metadata", [True, False])
def test_a_recording_cut_short_gives_its_frames_and_says_so(kind, compression, keeps_metadata):
    path = Bag(kind).drive(10, copies=2000).write(compression=compression)
    file = path if kind == "bag" else path / f"drive.{kind}"
    os.truncate(file, file.stat().st_size // 2)
    if kind != "bag" and not keeps_metadata:
        (path / "metadata.yaml").unlink()
    with pytest.warns(UserWarning, match="cut short"):
        frames = list(read_frames(path))
    assert 2 <= len(frames) < 10
    for number, frame in enumerate(frames):
        np.testing.assert_allclose(frame.points["x"][-12:], posts_at(number / 10)[:, 0], atol=1e-5)
    np.testing.assert_allclose(frames[1].pose, lidar_at(0.1), atol=1e-5)


def ros1_mcap(bag):
    """The bag's messages as the records of mcap.dev/spec, without chunks or an index."""

    def text(value):
        return struct.pack("<I", len(value)) + value.encode()

    records = [(1, text("ros1") + text(""))]
    for number, (_, topic, kind, data) in enumerate(bag.messages, 1):
        records += [
            (3, struct.pack("<H", number) + text(kind) + text("ros1msg") + text("")),
            (4, struct.pack("<HH", number, number) + text(topic) + text("ros1") + text("")),
            (5, struct.pack("<HIQQ", number, 0, number, number) + data),
        ]
    records.append((2, bytes(20)))
    body = b"".join(struct.pack("<BQ", code, len(data)) + data for code, data in records)
    return b"\x89MCAP0\r\n" + body + b"\x89MCAP0\r\n"


@pytest.mark.filterwarnings("error")
def test_a_ros1_bag_converted_to_mcap_warns_only_if_it_is_cut_short(tmp_path):
    path = tmp_path / "drive.mcap"
    path.write_bytes(ros1_mcap(Bag("bag").drive(3)))
    assert [len(frame.points) for frame in read_frames(path)] == [12] * 3
    os.truncate(path, path.stat().st_size - 1)
    with pytest.warns(UserWarning, match="cut short"):
        assert len(list(read_frames(path))) == 3


def test_the_frames_after_a_damaged_chunk_are_read():
    path = Bag("bag").drive(10, copies=300).write(compression="BZ2", chunk_bytes=10**5)
    data = path.read_bytes()
    second_chunk = data.index(b"BZh9", data.index(b"BZh9") + 1)
    path.write_bytes(data[:second_chunk] + b"????" + data[second_chunk + 4 :])
    with pytest.warns(UserWarning, match="is damaged"):
        tenths = [round((frame.time - START) * 10) for frame in read_frames(path)]
    assert tenths == [0, 1, 4, 5, 6, 7, 8, 9]


def test_the_parts_of_a_recording_follow_each_other():
    os.mkdir("parts")
    for number in (9, 10):
        bag = Bag("bag")
        bag.cloud(number / 10)
        bag.write(f"parts/drive_{number}")
    assert [frame.time for frame in read_frames("parts")] == [START + 0.9, START + 1]


def test_a_bad_frame_does_not_stop_the_others(capsys):
    bag = Bag().drive()
    bag.messages[2][3] = bag.messages[2][3][:-40]
    bag.write()
    echo_detector("m.onnx", sweeps=3)
    assert command("run m.onnx drive -o out") == 1
    assert "000001 at 1700000000.140 s: error: cannot read a frame" in capsys.readouterr().out
    assert np.unique(np.load("out/000002.npz")["boxes"][:, 7].round(3)).tolist() == pytest.approx(
        [0, 0.2]
    )
    with pytest.warns(UserWarning, match="left out a frame"):
        assert len(list(read_frames("drive", skip_bad=True))) == len(os.listdir("out")) == 4


def test_files_that_are_no_recording_of_a_lidar(monkeypatch):
    Path("a.mcap").write_text("<html>")
    with pytest.raises(InputError, match="does not start as"):
        read_frames("a.mcap")
    with pytest.raises(InputError, match=r"no PointCloud2 topic; it has /tf_static \(TFMessage\)"):
        read_frames(Bag().drive(0, poses=None).write())
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(Error, match=r'pip install ".\[ros\]"'):
        read_frames("drive")


@pytest.mark.parametrize(
    ("kind", "topic"), [("bag", "image_raw"), ("mcap", "image_raw/compressed")]
)
def test_each_frame_gets_the_nearest_image(kind, topic):
    bag = Bag(kind).drive(3)
    bag.camera("/front")
    for number in range(6):  # at -0.04, 0.01, 0.06 and so on
        bag.image(number / 20 - 0.04, f"/front/{topic}", (number, 7, 9))
    for number, frame in enumerate(read_frames(bag.write())):
        (camera,) = frame.cameras
        assert camera.name == "front" and camera.image.getpixel((63, 47)) == (2 * number + 1, 7, 9)
        in_world = turned(*vehicle_at(number / 10 + 0.01)) @ CAMERA_MOUNT
        np.testing.assert_allclose(frame.pose @ camera.cam2lidar, in_world, atol=1e-5)
        np.testing.assert_allclose(camera.cam2ego, CAMERA_MOUNT, atol=1e-9)
        assert np.array_equal(camera.cam2img, INTRINSICS)
    assert number == 2


def test_only_rectified_and_calibrated_images_are_taken():
    bag = Bag().drive(1)
    bag.camera("/bent", distortion=0.1)
    bag.camera("/both", distortion=0.1)
    bag.camera("/scaled", size=(128, 96))
    for topic in (
        "bent/image_raw",
        "both/image_raw",
        "both/image_rect",
        "scaled/image",
        "bare/image",
    ):
        bag.image(0, f"/{topic}", "red")
    (frame,) = read_frames(bag.write())
    assert [(camera.name, camera.cam2img[0, 0]) for camera in frame.cameras] == [("both", 20)]
    causes = {"bent": "are distorted", "scaled": "is for 128 x 96", "bare": "no CameraInfo"}
    assert all(cause in frame.unusable_cameras[name] for name, cause in causes.items())


def test_without_a_lidar_frames_are_the_vehicles():
    bag = Bag()
    bag.camera("/front")
    bag.image(0, "/front/image", "red")
    (frame,) = read_frames(bag.write())
    np.testing.assert_allclose(frame.cameras[0].cam2lidar, CAMERA_MOUNT, atol=1e-9)
    with pytest.raises(InputError, match="no lidar sweep"):
        Detector(echo_detector())(frame)


def test_memory_does_not_grow_with_the_recording():
    def peak(sweeps):
        path = Bag("db3").drive(sweeps, copies=1000).write(f"drive{sweeps}")
        tracemalloc.start()
        assert sum(1 for _ in read_frames(path)) == sweeps
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(120) < 1.5 * peak(30)


def test_frames_that_are_refused_leave_no_cycle_that_holds_their_points():
    echo_detector("m.onnx", columns=["x", "y", "z", "doppler"], age_column=None)
    Bag().drive(60).write()

    def live_frames():
        return sum(type(item) is Frame for item in gc.get_objects())

    gc.disable()
    try:
        before = live_frames()
        assert command("run m.onnx drive --sweeps 1") == 1
        assert live_frames() - before < 5
    finally:
        gc.enable()


def test_an_export_takes_four_of_the_first_frames_with_their_sweeps():
    frames = examples_in(Bag().drive(17).write(), Choices(sweeps=2))
    assert [frame.name for frame in frames] == ["000003", "000007", "000011", "000015"]
    examples = read_examples(frames, NUSCENES)
    assert_joined(examples.points["drive"], 3, [0, 0.1])


def test_exactly_the_next_frame_is_read_while_this_one_runs():
    started = [threading.Event() for _ in range(3)]
    outcomes = one_ahead(started, threading.Event.set)
    next(outcomes)
    assert started[1].wait(60) and not started[2].is_set()


def test_a_terminal_gets_a_bar_with_frames_a_second(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    echo_detector("m.onnx", KITTI)
    monkeypatch.setattr(sys, "stderr", Terminal())
    assert command(f"run m.onnx {Bag().drive().write()}") == 0
    assert "5/5" in sys.stderr.getvalue() and " frames/s" in sys.stderr.getvalue()
