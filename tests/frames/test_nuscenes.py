"""nuScenes' folders, and its submission."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from onnx_bev import Detector, InputError, read_frames
from onnx_bev.frames import Detections, open_nuscenes
from onnx_bev.frames._geometry import pose_matrix, quaternion_of
from tests.frames.nuscenes_folder import CAR, ON_THE_ROOF, SCENES, write_nuscenes
from tests.frames.support import (
    CAMERA_MOUNT,
    command,
    echo_detector,
    lidar_at,
    posts_at,
    turned,
    vehicle_at,
)


@pytest.fixture(autouse=True)
def data_set(in_tmp_path):
    write_nuscenes()


def test_frames_have_their_scene_pose_and_cameras():
    frames = list(read_frames("nuscenes"))
    assert [frame.scene for frame in frames] == [SCENES[0]] * 3 + [SCENES[1]] * 3
    assert [frame.name for frame in frames] == sorted(frame.name for frame in frames)
    assert [len(frame.earlier) for frame in frames] == [0, 2, 6] * 2
    frame, (camera,) = frames[2], frames[2].cameras
    np.testing.assert_allclose(frame.pose, lidar_at(0.3), atol=1e-9)
    in_world = turned(*vehicle_at(0.28)) @ CAMERA_MOUNT
    np.testing.assert_allclose(frame.pose @ camera.cam2lidar, in_world, atol=1e-9)
    np.testing.assert_allclose(camera.cam2ego, CAMERA_MOUNT, atol=1e-9)
    assert (camera.name, camera.image.size) == ("CAM_FRONT", (64, 48))


OPENPCDET = {"drops_close_points": True, "repeats_oldest_sweep": True}


@pytest.mark.parametrize(
    ("project", "ages"),
    [
        (OPENPCDET, [[0, 0, 0], [1, 2, 2], [1, 2, 3]]),
        ({"drops_close_points": True}, [[], [1, 2], [1, 2, 3]]),
    ],
)
def test_sweeps_are_joined_as_the_project_does(project, ages):
    detector = Detector(echo_detector(sweeps=4, **project))
    for frame, seconds, earlier in zip(read_frames("nuscenes"), (0, 0.1, 0.3), ages, strict=False):
        points, posts = detector.points(frame), posts_at(seconds)
        np.testing.assert_allclose(
            points[:, :3], np.vstack([posts, ON_THE_ROOF, *[posts] * len(earlier)]), atol=1e-4
        )
        np.testing.assert_allclose(
            points[:, 4], [0] * 13 + [*np.repeat(earlier, 12) / 20], atol=1e-6
        )


def test_mmdetection3d_turns_an_earlier_sweeps_offset_back():
    """The vehicle has turned by 0.025 since the sweep before."""
    *_, frame = read_frames("nuscenes")
    exact, turning = (
        Detector(echo_detector(sweeps=2, turns_sweep_offsets=flag)).points(frame)
        for flag in (False, True)
    )
    offset = (np.linalg.inv(lidar_at(0.3)) @ lidar_at(0.25))[:3, 3]
    error = turned(0, 0, 0, 0.025)[:3, :3] @ offset - offset
    np.testing.assert_allclose((turning - exact)[:, :3], [[0, 0, 0]] * 13 + [error] * 13, atol=1e-5)


def test_close_points_stay_if_the_config_keeps_them():
    *_, frame = read_frames("nuscenes")
    assert len(Detector(echo_detector(sweeps=4)).points(frame)) == 4 * 13


def test_a_missing_sweep_matters_only_to_a_detector_that_joins_it():
    Path("nuscenes/samples/15.pcd.bin").unlink()
    *_, frame = read_frames("nuscenes")
    assert len(Detector(echo_detector(sweeps=1))(frame)) == 13
    with pytest.raises(InputError, match=r"15\.pcd\.bin: No such file"):
        Detector(echo_detector(sweeps=2))(frame)


def test_a_version_and_a_split_can_be_chosen():
    shutil.copytree("nuscenes/v1.0-mini", "nuscenes/v1.0-test")
    with pytest.raises(InputError, match="several versions"):
        read_frames("nuscenes")
    Path("val.txt").write_text(f"{SCENES[1]}\n")
    assert [frame.scene for frame in read_frames("nuscenes/v1.0-test", split="val.txt")] == [
        SCENES[1]
    ] * 3
    Path("val.txt").write_text("scene-0001")
    with pytest.raises(InputError, match="such as 'scene-0001'"):
        read_frames("nuscenes/v1.0-mini", split="val.txt")


def test_labels_that_are_written_back_are_the_tables_own():
    with open_nuscenes("out.json") as write:
        for frame in read_frames("nuscenes"):
            assert frame.labelled.names == ["vehicle.car"]
            northwards = frame.pose[1, :2] * 3
            write(
                frame,
                Detections(
                    np.array([[*frame.labelled.boxes[0], *northwards]]),
                    np.ones(1),
                    np.zeros(1),
                    ["Car"],
                ),
            )
    results = json.loads(Path("out.json").read_text())["results"]
    assert len(results) == 6
    for token, (box,) in results.items():
        assert (box["sample_token"], box["detection_name"], box["attribute_name"]) == (
            token,
            "car",
            "vehicle.moving",
        )
        for key, expected in (CAR | {"velocity": [0, 3]}).items():
            np.testing.assert_allclose(box[key], expected, atol=1e-9)


def test_a_submission_keeps_the_best_500():
    frame = next(read_frames("nuscenes"))
    with open_nuscenes("out.json") as write:
        write(frame, Detections(np.ones((501, 7)), np.arange(501.0), np.zeros(501), ["bus"] * 501))
    (boxes,) = json.loads(Path("out.json").read_text())["results"].values()
    assert [box["detection_score"] for box in boxes] == list(range(500, 0, -1))


def test_the_command_writes_a_submission_or_says_why_not(capsys):
    echo_detector("m.onnx", sweeps=1)
    echo_detector("van.onnx", classes=["van"])
    assert command("run m.onnx nuscenes --format nuscenes -o out.json") == 0
    saved = json.loads(Path("out.json").read_text())
    assert saved["meta"]["use_lidar"] and [*map(len, saved["results"].values())] == [13] * 6
    for words, cause in {
        "van.onnx nuscenes -o out.json": "no class 'van'",
        "m.onnx nuscenes/samples -o out.json": "needs that data set's folder",
        "m.onnx nuscenes -o out/": "must name a file",
        "m.onnx nuscenes -o out.json --fields x,y,z-1,intensity,0": "must start with x,y,z",
        "m.onnx nuscenes -o out.json --fields x,y,z,absent,0": "wrote nothing",
        "m.onnx nuscenes -o nuscenes/v1.0-mini/scene.json": "would replace the input",
    }.items():
        assert command(f"run {words} --format nuscenes") == 1 and cause in capsys.readouterr().err
    assert json.loads(Path("out.json").read_text()) == saved


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.integers(-3, 3), min_size=4, max_size=4).filter(any))
def test_a_rotation_gives_its_quaternion_back(parts):
    found = quaternion_of(pose_matrix([0, 0, 0], parts)[:3, :3])
    assert abs(found @ parts) == pytest.approx(np.linalg.norm(parts))
