"""The vehicle's pose and motion, as the 18 numbers that BEVFormer takes."""

from __future__ import annotations

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._cameras.rig import checked_pose
from onnx_bev.frames._frame import Frame
from onnx_bev.frames._geometry import quaternion_of

CAN_BUS_SIZE = 18


def with_pose(can_bus: Array, position: Array, quaternion_w: float, heading: float) -> Array:
    """The bus's numbers, with those that BEVFormer's data set overwrites. `heading` is in degrees.

    It means to store the quaternion, and stores its w four times. Networks are trained on that.
    """
    heading %= 360
    return np.r_[position, [quaternion_w] * 4, can_bus[7:16], np.radians(heading), heading]


def can_bus_input(frame: Frame) -> Array:
    """float64 `[18]`: position, orientation, acceleration, rate of turn, velocity and heading."""
    title = frame.path or "the frame"
    if frame.pose is None or frame.lidar2ego is None:
        raise InputError(f"{title}: the network needs the vehicle's ego2global and lidar2ego")
    if frame.can_bus is None or np.shape(frame.can_bus) != (CAN_BUS_SIZE,):
        raise InputError(
            f"{title}: the network needs the vehicle's motion as can_bus, nuScenes' {CAN_BUS_SIZE} "
            "numbers. Give zeros where there are none, as upstream does"
        )
    lidar2ego = checked_pose(f"{title}: lidar2ego", frame.lidar2ego)
    ego2global = checked_pose(f"{title}: ego2global", frame.pose @ np.linalg.inv(lidar2ego))
    heading = np.degrees(np.arctan2(ego2global[1, 0], ego2global[0, 0]))
    w = quaternion_of(ego2global[:3, :3])[0]
    # A quaternion and its negative are one rotation, so the matrix has lost the sign.
    return with_pose(frame.can_bus, ego2global[:3, 3], np.copysign(w, frame.can_bus[3]), heading)
