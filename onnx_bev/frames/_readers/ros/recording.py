"""A recording's frames: one for each sweep of a lidar, with its pose and the nearest images."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from onnx_bev._detector_info import OLDEST_AGE
from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev.frames._advice import NeedsArguments
from onnx_bev.frames._frame import Camera, Frame
from onnx_bev.frames._readers.history import History
from onnx_bev.frames._readers.ros import messages
from onnx_bev.frames._readers.ros.cameras import (
    GREATEST_OFFSET,
    CameraTopics,
    Exposure,
    find_cameras,
)
from onnx_bev.frames._readers.ros.scanning import Message
from onnx_bev.frames._readers.ros.storage import Storage
from onnx_bev.frames._readers.ros.transforms import VEHICLE_FRAMES, Transforms, is_static
from onnx_bev.frames._readers.source import Entry, Source

# A sweep's pose and images can be recorded after it. So it waits, for this long in recorded time.
_WAIT_FOR_IMAGES = 0.3e9
_WAIT_FOR_POSE = 2e9
_MOST_WAITING = 100
_LEAST_DIGITS = 6


@dataclass
class _Waiting:
    """A frame that is not complete yet."""

    recorded: int
    time: float
    reference: str
    """The frame of reference that its points and its cameras are given in."""
    points: Array | None = None
    damage: str | None = None
    exposures: dict[str, Exposure] = field(default_factory=dict)
    """By camera."""

    def offer(self, camera: str, exposure: Exposure) -> None:
        """Keep an image, if it is the nearest in time so far."""
        best = self.exposures.get(camera)
        if abs(exposure.time - self.time) < (
            abs(best.time - self.time) if best else GREATEST_OFFSET
        ):
            self.exposures[camera] = exposure


class Recording(Source):
    """Without a lidar, each image of one camera starts a frame."""

    def __init__(
        self,
        path: Path,
        files: Sequence[Path],
        topic: str | None,
        sweeps: int | None,
        with_cameras: bool,
    ) -> None:
        super().__init__(path, sweeps)
        self._files = files
        self._storage = storage = Storage(path, files, self._warnings.append)
        images = storage.topics_of(*messages.IMAGE_KINDS) if with_cameras else []
        self._cameras = find_cameras(images, storage.topics_of("CameraInfo"))
        self._topic = self._choose_topic(topic)
        transforms = storage.topics_of(*messages.TRANSFORM_KINDS, "Odometry")
        self._static_topics = [topic for topic in transforms if is_static(topic)]
        self._pose_topics = [topic for topic in transforms if not is_static(topic)]

        count = storage.counts[self._topic]
        self._digits = max(len(str(count)), _LEAST_DIGITS)
        self.names = [self._name(number) for number in range(count)]
        self._transforms, self._history = Transforms(), History(sweeps)
        self._last_time: float | None = None
        self._last_world: str | None = None
        self._scenes = 0

    def files(self) -> list[Path]:
        return [self.path / "metadata.yaml", *self._files]

    def why_no_poses(self) -> str | None:
        return None if self._pose_topics else f"{self.path} has neither /tf nor odometry"

    def entries(self) -> Iterator[Entry]:
        for number, waiting in enumerate(self._complete()):
            name = self._name(number)
            frame = None if waiting.damage else self._frame(waiting, name)
            read = functools.partial(self._unless_damaged, frame, waiting.damage)
            yield Entry(name, f"{name} at {waiting.time:.3f} s", read)

    def _unless_damaged(self, frame: Frame | None, damage: str | None) -> Frame:
        if frame is None:
            raise InputError(f"cannot read a frame of {self.path}: {damage}")
        return frame

    def _name(self, number: int) -> str:
        return f"{number:0{self._digits}}"

    def _choose_topic(self, wanted: str | None) -> str:
        lidars = self._storage.topics_of("PointCloud2")
        usable = [*lidars, *(camera.image_topic for camera in self._cameras)]
        if not usable:
            found = ", ".join(f"{topic} ({kind})" for topic, kind in self._storage.kinds.items())
            raise InputError(f"{self.path} has no PointCloud2 topic; it has {found or 'none'}")
        if wanted is None and len(lidars) <= 1:
            return usable[0]
        for topic in usable:
            if wanted is not None and topic.lstrip("/") == wanted.lstrip("/"):
                return topic
        problem = "several lidar topics" if wanted is None else f"no lidar topic {wanted!r}"
        raise NeedsArguments(
            f"{self.path} has {problem}",
            f"Choose one of {', '.join(lidars or usable)}, as in",
            {"topic": usable[0]},
        )

    def _complete(self) -> Iterator[_Waiting]:
        """Each frame in turn, once its pose and its images have come or are overdue."""
        # Static transforms hold for the whole recording, wherever in it they stand.
        for message in self._storage.messages(self._static_topics):
            self._transforms.add(message)
        cameras = {
            topic: camera
            for camera in self._cameras
            for topic in (camera.image_topic, camera.info_topic)
            if topic
        }
        queue: deque[_Waiting] = deque()
        for message in self._storage.messages({self._topic, *self._pose_topics, *cameras}):
            # Before the message is taken: after a long pause, it would push their poses out.
            while queue and (self._is_due(queue[0], message) or len(queue) > _MOST_WAITING):
                yield queue.popleft()
            if message.topic in self._pose_topics:
                self._transforms.add(message)
            elif (camera := cameras.get(message.topic)) and (exposure := camera.add(message)):
                for waiting in queue:
                    waiting.offer(camera.name, exposure)
            if message.topic == self._topic:
                queue.append(self._start(message))
        yield from queue

    def _start(self, message: Message) -> _Waiting:
        try:
            content = messages.decode(message)
            points = messages.points_of(content) if message.kind == "PointCloud2" else None
        except ValueError as error:
            return _Waiting(message.recorded, message.recorded / 1e9, "", damage=str(error))
        time = messages.seconds_of(content.header, message)
        reference = messages.frame_name(content.header.frame_id)
        if points is None and (vehicle := self._vehicle(reference, time)):
            reference, _ = vehicle
        waiting = _Waiting(message.recorded, time, reference, points)
        for camera in self._cameras:
            for exposure in camera.recent:
                waiting.offer(camera.name, exposure)
        return waiting

    def _is_due(self, waiting: _Waiting, now: Message) -> bool:
        waited = abs(now.recorded - waiting.recorded)
        if self._cameras and waited < _WAIT_FOR_IMAGES:
            return False
        if waiting.damage or not self._pose_topics or waited > _WAIT_FOR_POSE:
            return True
        pose = self._transforms.world_pose(waiting.reference, waiting.time, is_final=False)
        return pose is not None

    def _vehicle(self, reference: str, time: float) -> tuple[str, Array] | None:
        """The name of the vehicle's frame of reference, and the pose of `reference` in it."""
        for name in VEHICLE_FRAMES:
            if (pose := self._transforms.between(reference, name, time)) is not None:
                return name, pose
        return None

    def _frame(self, waiting: _Waiting, name: str) -> Frame:
        world, pose = self._transforms.world_pose(waiting.reference, waiting.time) or (None, None)
        _, lidar2ego = self._vehicle(waiting.reference, waiting.time) or (None, None)
        frame = Frame(
            waiting.points,
            time=waiting.time,
            pose=pose,
            path=self.path,
            name=name,
            scene=self._scene(waiting.time, world),
            lidar2ego=lidar2ego,
        )
        unusable = {}
        for topics in self._cameras:
            try:
                frame.cameras.append(self._camera(topics, waiting, pose))
            except (ValueError, OSError) as error:
                unusable[topics.name] = str(error)
        frame.unusable_cameras = unusable
        self._history.add(frame)
        return frame

    def _scene(self, time: float, world: str | None) -> str:
        """A new one starts where the clock jumps, or the poses are given in another world."""
        has_jumped = self._last_time is not None and not -1 < time - self._last_time < OLDEST_AGE
        has_new_world = len({world, self._last_world} - {None}) > 1
        self._scenes += has_jumped or has_new_world
        self._last_time, self._last_world = time, world or self._last_world
        return f"{self.path}, scene {self._scenes + 1}"

    def _camera(self, topics: CameraTopics, waiting: _Waiting, pose: Array | None) -> Camera:
        exposure = waiting.exposures.get(topics.name)
        if exposure is None:
            raise ValueError(f"{topics.image_topic} has no image within {GREATEST_OFFSET:g} s")
        cam2img = topics.intrinsics(exposure)
        cam2lidar = self._transforms.between(exposure.reference, waiting.reference, waiting.time)
        if cam2lidar is None:
            raise ValueError(f"tf does not link {exposure.reference!r} to {waiting.reference!r}")
        # The vehicle moves between the exposure and the sweep.
        at_exposure = self._transforms.world_pose(waiting.reference, exposure.time)
        if pose is not None and at_exposure:
            cam2lidar = np.linalg.inv(pose) @ at_exposure[1] @ cam2lidar
        _, cam2ego = self._vehicle(exposure.reference, waiting.time) or (None, None)
        return Camera(topics.name, topics.reader(exposure, self.path), cam2img, cam2lidar, cam2ego)
