"""From a frame to a camera network's inputs, and from its boxes to the one convention."""

import numpy as np
import pytest
from PIL import Image

from onnx_bev import InputError
from onnx_bev._detector_info import CAMERA_BOXES, OLD_BOXES, DetectorInfo, Rig
from onnx_bev.frames import Camera, Frame
from onnx_bev.frames._cameras.motion import can_bus_input
from onnx_bev.frames._cameras.results import in_lidar_frame
from onnx_bev.frames._cameras.rig import camera_inputs
from onnx_bev.frames._outputs import BoxOutputs, as_detections
from onnx_bev.frames._readers.images import read_image
from tests.frames.support import turned

RIG = Rig(["front"], 6, 8, "lidar")
CAM2IMG = np.array([[9, 0, 4], [0, 9, 3], [0, 0, 1.0]])
POSE = turned(1, 2, 3, 0) @ np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)


def frame(**changes):
    parts = {
        "name": "front",
        "image": Image.fromarray(PIXELS),
        "cam2img": CAM2IMG,
        "cam2lidar": POSE,
    }
    return Frame(None, [Camera(**parts | changes)])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"name": "left"}, "the frame lacks it, and has left"),
        ({"image": Image.new("RGB", (16, 12))}, "16 x 12, but the file takes 8 x 6"),
        ({"image": PIXELS}, "use PIL.Image.fromarray"),
        ({"image": Image.new("I;16", (8, 6))}, "more than 8 bits"),
        ({"image": Image.new("RGBA", (8, 6), (1, 2, 3, 4))}, "transparent pixels"),
        ({"cam2img": CAM2IMG.T}, "Is it transposed"),
        ({"cam2img": CAM2IMG * [[2], [2], [1]]}, "does not fit the image"),
        ({"cam2img": CAM2IMG * [[0.5], [0.5], [1]]}, "does not fit the image"),
        ({"cam2img": np.full((3, 3), np.nan)}, "finite numbers"),
        ({"cam2lidar": POSE.T}, "no pose: its last row"),
        ({"cam2lidar": POSE @ np.diag([9, 9, 1, 1])}, "no pose: it scales or shears"),
        ({"cam2lidar": POSE @ np.diag([1, -1, 1, 1])}, "no pose: it mirrors"),
        ({"cam2lidar": turned(1500, 0, 0, 0)}, "use metres"),
    ],
)
def test_what_cannot_be_right_is_refused_with_its_cause(changes, cause):
    with pytest.raises(InputError, match=f"camera front: .*{cause}"):
        camera_inputs(frame(**changes), RIG)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P"])
def test_images_of_other_modes_are_read_as_rgb(mode, tmp_path):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / "image.png")
    (found,) = camera_inputs(frame(image=read_image(tmp_path / "image.png")), RIG)["images"]
    np.testing.assert_array_equal(found, image.convert("RGB"))


def test_a_pose_on_the_vehicle_comes_from_cam2ego_or_through_the_lidar():
    rig, given = Rig(["front"], 6, 8, "ego"), frame()
    with pytest.raises(InputError, match="needs its cam2ego"):
        camera_inputs(given, rig)
    given.lidar2ego = turned(0, 0, 2, 1)
    np.testing.assert_allclose(
        camera_inputs(given, rig)["cam2frame"][0], given.lidar2ego @ POSE, atol=1e-6
    )
    given.cameras[0].cam2ego = POSE
    np.testing.assert_allclose(camera_inputs(given, rig)["cam2frame"][0], POSE)


@pytest.mark.parametrize(
    ("form", "results_frame", "own"),
    [
        (CAMERA_BOXES, "camera", [-3, 1.75, 10, 4, 1.5, 2, -np.pi / 2 - 0.2, -1, 5]),
        (OLD_BOXES, "lidar", [11, 5, 1.25, 2, 4, 1.5, -np.pi / 2 - 0.2, 5, 1]),
    ],
)
def test_a_car_ahead_is_the_same_car_in_every_form(form, results_frame, own):
    """From the camera, it is 10 m ahead, 3 m to the left and 1 m lower, and veers to the left."""
    rig = Rig(["front"], 6, 8, results_frame)
    info = DetectorInfo("any", {0: "car"}, (), "and z its bottom", box_form=form, rig=rig)
    boxes = np.float32([own])
    found = as_detections(
        BoxOutputs.around("boxes", boxes, {"boxes": boxes, "labels": np.int64([0])}), info
    )
    assert found.frame == {"camera": "front", "lidar": "lidar"}[results_frame]
    expected = [[11, 5, 2, 4, 2, 1.5, 0.2, 5, 1]]
    np.testing.assert_allclose(in_lidar_frame(found, frame()).boxes, expected, atol=1e-6)


def test_the_bus_gets_the_pose_as_bevformers_data_set_gives_it():
    bus = np.r_[0, 0, 0, -1, np.arange(14.0)]
    found = can_bus_input(
        Frame(None, pose=turned(7, 8, 9, -np.pi / 2), lidar2ego=np.eye(4), can_bus=bus)
    )
    np.testing.assert_allclose(
        found, np.r_[7, 8, 9, [-(0.5**0.5)] * 4, bus[7:16], 1.5 * np.pi, 270]
    )
    with pytest.raises(InputError, match="needs the vehicle's motion"):
        can_bus_input(Frame(None, pose=np.eye(4), lidar2ego=np.eye(4)))
