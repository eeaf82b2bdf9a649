"""A frame's images and calibration, checked and in a network's order."""

from __future__ import annotations

import numpy as np

from onnx_bev._detector_info import Rig
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev.frames._frame import Camera, Frame
from onnx_bev.frames._readers.images import as_rgb

_SKEW_OF_A_POSE = 1e-2
"""A rotation that was typed with three decimals stays below this."""
_FARTHEST_CAMERA = 100.0
"""In metres. One that is further from the lidar or the vehicle has its pose in other units."""
_SAME_CALIBRATION = 1e-5
_MIDDLE_OF_AN_IMAGE = (0.3, 0.7)
"""Where the optical centre may lie. Intrinsics for half the size have it at 0.25."""


def _matrix(name: str, value: object, size: int) -> Array:
    matrix = np.asarray(value, np.float64)
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise InputError(f"{name} is {show(matrix.shape)}, expected {size} x {size} finite numbers")
    return matrix


def checked_pose(name: str, value: object) -> Array:
    """A `[4, 4]` matrix that only turns and moves."""
    pose = _matrix(name, value, 4)
    rotation = pose[:3, :3]
    if not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-6):
        cause = f"its last row is {pose[3].round(3).tolist()}, not 0, 0, 0, 1. Is it transposed?"
    elif np.abs(rotation @ rotation.T - np.eye(3)).max() > _SKEW_OF_A_POSE:
        cause = "it scales or shears. Does it have the intrinsics in it?"
    elif np.linalg.det(rotation) < 0:
        cause = "it mirrors. A camera's x points right, its y down, and its z forward"
    else:
        return pose
    raise InputError(f"{name} is no pose: {cause}")


def _intrinsics(camera: Camera) -> Array:
    cam2img, (width, height) = _matrix("cam2img", camera.cam2img, 3), camera.image.size
    is_a_pinhole = np.allclose(cam2img[2], [0, 0, 1]) and (cam2img.diagonal() > 0).all()
    if not is_a_pinhole:
        raise InputError(
            "cam2img must have focal lengths above 0, and the last row 0, 0, 1. Is it transposed?"
        )
    (x, y), (least, greatest) = cam2img[:2, 2], _MIDDLE_OF_AN_IMAGE
    # Rigs often cut the sky or the bonnet off, so only x must be near the middle.
    if not (least < x / width < greatest and 0 <= y <= height):
        raise InputError(
            f"cam2img does not fit the image: its centre is at ({x:.4g}, {y:.4g}), and the image "
            f"is {width} x {height}. Scale the intrinsics as the image was scaled"
        )
    return cam2img


def pose_in(results_frame: str, camera: Camera, frame: Frame) -> Array:
    """The camera's pose in the lidar's frame, or in the vehicle's for "ego"."""
    if results_frame == "ego" and camera.cam2ego is not None:
        pose = checked_pose("cam2ego", camera.cam2ego)
    else:
        pose = checked_pose("the pose in the lidar's frame", camera.cam2lidar)
        if results_frame == "ego":
            if frame.lidar2ego is None:
                raise InputError("the network needs its cam2ego, or else the frame's lidar2ego")
            pose = checked_pose("lidar2ego", frame.lidar2ego) @ pose
    if (distance := np.linalg.norm(pose[:3, 3])) > _FARTHEST_CAMERA:
        raise InputError(f"its pose puts it {distance:.0f} m from the {results_frame}; use metres")
    return pose


def _pixels(camera: Camera, rig: Rig) -> Array:
    image = as_rgb(camera.image)
    if image.size != (rig.width, rig.height):
        raise InputError(
            f"its image is {image.width} x {image.height}, but the file takes "
            f"{rig.width} x {rig.height}. Export the network again with frames of one size"
        )
    return np.asarray(image)


def camera_named(name: str, frame: Frame) -> Camera:
    found = [camera for camera in frame.cameras if camera.name == name]
    if len(found) > 1:
        raise InputError(f"{len(found)} of the frame's cameras have that name")
    if not found:
        has = ", ".join(camera.name for camera in frame.cameras) or "none"
        raise InputError(frame.unusable_cameras.get(name, f"the frame lacks it, and has {has}"))
    return found[0]


def camera_inputs(frame: Frame, rig: Rig) -> dict[str, Array]:
    """`images`, `cam2img` and, unless the results are in a camera's own frame, `cam2frame`.

    Those that are fixed in the file are only checked.
    """
    if not frame.cameras and not frame.unusable_cameras:
        raise InputError(
            f"{frame.path or 'the frame'} has no images, and the detector needs those of "
            f"{', '.join(rig.cameras)}. Give a frame's .json, a recording or a data set's folder"
        )
    images, intrinsics, poses = [], [], []
    for name in rig.cameras:
        try:
            camera = camera_named(name, frame)
            images.append(_pixels(camera, rig))
            intrinsics.append(_intrinsics(camera))
            if rig.frame != "camera":
                poses.append(pose_in(rig.frame, camera, frame))
        except InputError as error:
            raise InputError(f"{frame.path or 'the frame'}: camera {name}: {error}") from None
    inputs = {"images": np.array(images), "cam2img": np.array(intrinsics, np.float32)}
    if poses:
        inputs["cam2frame"] = np.array(poses, np.float32)
    for name, constant in rig.fixed.items():
        if not np.allclose(inputs.pop(name), constant, atol=_SAME_CALIBRATION):
            raise InputError(
                f"{frame.path or 'the frame'}: its {name} is not the one that was fixed in the "
                "file. Run the file as it was before `convert --fix`"
            )
    return inputs
