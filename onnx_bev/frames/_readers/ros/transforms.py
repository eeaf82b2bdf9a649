"""Where a recording's frames of reference are at any time, from its tf and its odometry."""

from __future__ import annotations

import bisect
import operator
from typing import Any, NamedTuple

import numpy as np

from onnx_bev._opdef import Array
from onnx_bev.frames._geometry import pose_matrix
from onnx_bev.frames._readers.ros.messages import decode, frame_name, seconds_of
from onnx_bev.frames._readers.ros.scanning import Message

VEHICLE_FRAMES = ("base_link", "base_footprint")
_STEADY_WORLD = "odom"
"""By ROS's convention it drifts but never jumps, while `map` may jump between two sweeps."""
_KEPT_SECONDS = 10.0
_LONGEST_GAP = 1.5
"""In seconds. No pose is made up between two that are further apart."""
_LONGEST_EXTRAPOLATION = 0.1

_TIME = operator.attrgetter("time")


class _Sample(NamedTuple):
    time: float
    translation: Array
    quaternion: Array


class _Link:
    """The recent poses of a frame of reference in its parent."""

    def __init__(self, parent: str, is_static: bool) -> None:
        self.parent, self.is_static = parent, is_static
        self._samples: list[_Sample] = []

    def add(self, time: float, position: Any, rotation: Any) -> None:
        translation = np.array([position.x, position.y, position.z])
        quaternion = np.array([rotation.w, rotation.x, rotation.y, rotation.z])
        if not (np.isfinite([*translation, *quaternion]).all() and quaternion.any()):
            return
        samples = self._samples
        if self.is_static or (samples and time < samples[-1].time - _KEPT_SECONDS):
            samples.clear()  # the new pose replaces the old, or the clock has started again
        place = bisect.bisect_left(samples, time, key=_TIME)
        end = bisect.bisect_right(samples, time, key=_TIME)
        samples[place:end] = [_Sample(time, translation, quaternion / np.linalg.norm(quaternion))]
        del samples[: bisect.bisect_left(samples, time - _KEPT_SECONDS, key=_TIME)]

    def at(self, time: float, reach: float) -> Array | None:
        """`reach` is how many seconds the pose may lie before the first one or after the last."""
        samples = self._samples
        if not samples:
            return None
        place = bisect.bisect_left(samples, time, key=_TIME)
        if self.is_static or (place < len(samples) and samples[place].time == time):
            return pose_matrix(*samples[0 if self.is_static else place][1:])
        if len(samples) < 2 or not samples[0].time - reach <= time <= samples[-1].time + reach:
            return None
        place = min(max(place, 1), len(samples) - 1)
        before, after = samples[place - 1], samples[place]
        if after.time - before.time > _LONGEST_GAP:
            return None
        return _interpolated(before, after, (time - before.time) / (after.time - before.time))


def _interpolated(start: _Sample, end: _Sample, share: float) -> Array:
    """Along a straight line, and turning at a steady rate the shorter way round."""
    cosine = float(start.quaternion @ end.quaternion)
    angle = np.arccos(min(abs(cosine), 1))
    shares = np.array([1 - share, share])
    # Each weight is sin(share * angle) / angle. sinc keeps that finite at the angle 0.
    first, second = shares * np.sinc(shares * angle / np.pi)
    quaternion = first * start.quaternion + second * np.copysign(1, cosine) * end.quaternion
    return pose_matrix(shares @ [start.translation, end.translation], quaternion)


class Transforms:
    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}
        """By the name of the child."""
        self._odometry: dict[str, tuple[str, _Link]] = {}
        """By topic: the name of the vehicle's frame, and its poses."""

    def add(self, message: Message) -> None:
        """Take a message of tf or of odometry. A damaged one only leaves a gap."""
        try:
            content = decode(message)
        except ValueError:
            return
        if message.kind == "Odometry":
            vehicle = frame_name(content.child_frame_id)
            new = vehicle, _Link(frame_name(content.header.frame_id), is_static=False)
            _, link = self._odometry.setdefault(message.topic, new)
            pose = content.pose.pose
            link.add(seconds_of(content.header, message), pose.position, pose.orientation)
            return
        for item in content.transforms:
            child, parent = frame_name(item.child_frame_id), frame_name(item.header.frame_id)
            if child not in self._links or self._links[child].parent != parent:
                self._links[child] = _Link(parent, is_static(message.topic))
            time, transform = seconds_of(item.header, message), item.transform
            self._links[child].add(time, transform.translation, transform.rotation)

    def world_pose(self, name: str, time: float, is_final: bool = True) -> tuple[str, Array] | None:
        """The name of a frame of reference that stands still, and the pose of `name` in it.

        Unless `is_final`, later poses may still come, so none is extrapolated.
        """
        reach = _LONGEST_EXTRAPOLATION if is_final else 0
        if world := self._world_above(name):
            pose = self._in_ancestor(name, world, time, reach)
            return None if pose is None else (world, pose)
        for topic, (vehicle, link) in sorted(self._odometry.items()):
            if (mount := self.between(name, vehicle, time)) is not None:
                pose = link.at(time, reach)
                return None if pose is None else (topic, pose @ mount)
        return None

    def between(self, name: str, other: str, time: float) -> Array | None:
        """The pose of one frame of reference in another."""
        others = self._ancestry(other)
        common = next((item for item in self._ancestry(name) if item in others), None)
        if common is None:
            return None
        first, second = (
            self._in_ancestor(item, common, time, _LONGEST_EXTRAPOLATION) for item in (name, other)
        )
        return None if first is None or second is None else np.linalg.inv(second) @ first

    def _ancestry(self, name: str) -> list[str]:
        """The name, its parent's, and so on up to the root."""
        names = [name]
        while (link := self._links.get(names[-1])) and link.parent not in names:
            names.append(link.parent)
        return names

    def _world_above(self, name: str) -> str | None:
        """None if the tree ends on the vehicle, where a sensor's pose shows no driving."""
        ancestry = self._ancestry(name)
        for world in (_STEADY_WORLD, ancestry[-1]):
            if world in ancestry and world not in VEHICLE_FRAMES:
                below = ancestry[: ancestry.index(world)]
                if not all(self._links[item].is_static for item in below):
                    return world
        return None

    def _in_ancestor(self, name: str, ancestor: str, time: float, reach: float) -> Array | None:
        pose = np.eye(4)
        while name != ancestor:
            link = self._links[name]
            if (step := link.at(time, reach)) is None:
                return None
            pose, name = step @ pose, link.parent
        return pose


def is_static(topic: str) -> bool:
    return topic.endswith("tf_static")
