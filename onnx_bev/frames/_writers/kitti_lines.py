"""Boxes as the lines of a KITTI result file."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev._files import staged
from onnx_bev._opdef import Array
from onnx_bev.frames._cameras.results import in_lidar_frame
from onnx_bev.frames._detections import Detections, finite_boxes
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._geometry import box_corners, moved
from onnx_bev.frames._kitti_view import KittiView


def write_kitti(path: str | os.PathLike[str], frame: Frame, found: Detections) -> None:
    """Write one frame's boxes as KITTI's result lines, as `onnx-bev run --format kitti` does.

    A box that lies wholly outside the image is left out, since KITTI labels nothing there.

    Args:
        path: The text file to write, such as `results/000008.txt`.
        frame: One that `read_frames` gave for a folder of KITTI's.
        found: Its boxes.
    """
    if frame.kitti_view is None:
        raise InputError("KITTI's lines need a frame of a KITTI folder, such as kitti/training")
    found, lines = in_lidar_frame(found, frame), []
    for box, score, name in zip(finite_boxes(found), found.scores, found.names, strict=True):
        if numbers := _numbers(box[:7], frame.kitti_view):
            text = " ".join(f"{number:.4f}" for number in numbers)
            # The score is not rounded, since ties would change the order that precision rests on.
            lines.append(f"{'_'.join(name.split())} -1 -1 {text} {score!s}\n")
    with staged(Path(path)) as temporary:
        temporary.write_text("".join(lines), "utf-8")


def _numbers(box: Array, view: KittiView) -> list[float] | None:
    """alpha, the 2-D box, the height, width and length, the bottom's middle, and the rotation."""
    x, y, z, length, width, height, yaw = box
    bottom = moved(np.array([x, y, z - height / 2]), view.lidar2rectified)
    rotation = -yaw - np.pi / 2
    # The box stands upright in the camera's frame. Its axes there are, in the lidar's terms:
    # x to the right is -y, y down is -z, and z ahead is x.
    ahead, left, up = box_corners(np.array([0, 0, height / 2, length, width, height, yaw])).T
    corners = bottom + np.column_stack([-left, -up, ahead])
    if bottom[2] <= 0:
        return None
    with np.errstate(all="ignore"):
        pixels = view.pixels(corners)
    last_pixel = np.subtract(view.image_size, 1)
    least, greatest = pixels.min(axis=0).clip(0, last_pixel), pixels.max(axis=0).clip(0, last_pixel)
    if not (least < greatest).all():
        return None
    alpha = rotation + np.arctan2(y, x)
    return [alpha, *least, *greatest, height, width, length, *bottom, rotation]
