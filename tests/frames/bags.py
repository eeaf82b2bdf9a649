"""Writing recordings of the drive in `support.py`."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.frames.support import INTRINSICS, LIDAR_MOUNT, posts_at, vehicle_at

pytest.importorskip("rosbags")

from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START = 1_700_000_000
PADDED = {
    "names": ["x", "y", "z", "intensity"],
    "formats": ["<f4"] * 3 + ["u1"],
    "offsets": [0, 4, 8, 13],
    "itemsize": 16,
}
_CODES = {"u1": 2, "u2": 4, "f4": 7, "f8": 8}
_STORES = {True: get_typestore(Stores.ROS1_NOETIC), False: get_typestore(Stores.ROS2_HUMBLE)}
_STORES[True].register(
    get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
)


class Bag:
    """`kind` is "bag", "db3" or "mcap". Times are in seconds after `START`."""

    def __init__(self, kind="mcap"):
        self.kind, self.messages, self._store = kind, [], _STORES[kind == "bag"]

    def make(self, name, *values):
        return self._store.types["/msg/".join(name.split("/"))](*values)

    def add(self, recorded, topic, message):
        serialize = self._store.serialize_ros1 if self.kind == "bag" else self._store.serialize_cdr
        data = bytes(serialize(message, message.__msgtype__))
        self.messages.append([recorded, topic, message.__msgtype__, data])

    def header(self, seconds, frame):
        stamp = self.make("builtin_interfaces/Time", *divmod(_nanoseconds(seconds), 10**9))
        return self.make("std_msgs/Header", *[0][: self.kind == "bag"], stamp, frame)

    def _quaternion(self, yaw):
        """With w >= 0, as many publishers give it."""
        z, w = np.array([np.sin(yaw / 2), np.cos(yaw / 2)]) * np.sign(np.cos(yaw / 2))
        return self.make("geometry_msgs/Quaternion", 0, 0, z, w)

    def tf(self, seconds, parent, child, place, topic="/tf", rotation=None, delay=0):
        rotation = rotation and self.make("geometry_msgs/Quaternion", *rotation)
        shift = self.make("geometry_msgs/Vector3", *place[:3])
        moved = self.make("geometry_msgs/Transform", shift, rotation or self._quaternion(place[3]))
        item = self.make(
            "geometry_msgs/TransformStamped", self.header(seconds, parent), child, moved
        )
        self.add(seconds + delay, topic, self.make("tf2_msgs/TFMessage", [item]))

    def odometry(self, seconds):
        *position, yaw = vehicle_at(seconds)
        point, still = (
            self.make("geometry_msgs/Point", *position),
            self.make("geometry_msgs/Vector3", 0, 0, 0),
        )
        pose = self.make("geometry_msgs/Pose", point, self._quaternion(yaw))
        twist = self.make("geometry_msgs/Twist", still, still)
        parts = (
            self.make("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
            self.make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
        )
        message = self.make("nav_msgs/Odometry", self.header(seconds, "odom"), "base_link", *parts)
        self.add(seconds, "/odometry", message)

    def cloud(self, seconds, topic="/points", layout=PADDED, height=1, row_padding=0, copies=1):
        rows = np.zeros(12 * copies, layout)
        for axis, values in zip("xyz", posts_at(seconds).T, strict=True):
            rows[axis] = np.tile(values, copies)
        rows["intensity"] = np.arange(len(rows)) % 12 + 1
        data = np.pad(rows.view("u1").reshape(height, -1), ((0, 0), (0, row_padding)))
        fields = [
            self.make(
                "sensor_msgs/PointField",
                name,
                offset,
                _CODES[kind.base.str[1:]],
                max(kind.shape or [1]),
            )
            for name, (kind, offset) in rows.dtype.fields.items()
        ]
        shape, is_big = (height, len(rows) // height), rows.dtype["x"].byteorder == ">"
        parts = *shape, fields, is_big, rows.itemsize, data.shape[1], data.ravel(), True
        message = self.make("sensor_msgs/PointCloud2", self.header(seconds, "/lidar"), *parts)
        self.add(seconds + 0.04, topic, message)

    def image(self, seconds, topic, colour):
        header, image = self.header(seconds, "camera"), Image.new("RGB", (64, 48), colour)
        if topic.endswith("compressed"):
            image.save(packed := io.BytesIO(), "PNG")
            data = np.frombuffer(packed.getvalue(), "u1")
            message = self.make("sensor_msgs/CompressedImage", header, "png", data)
        else:
            rows = np.pad(np.asarray(image)[..., ::-1].reshape(48, -1), ((0, 0), (0, 8)))
            message = self.make("sensor_msgs/Image", header, 48, 64, "bgr8", 0, 200, rows.ravel())
        self.add(seconds + 0.02, topic, message)

    def camera(self, namespace, distortion=0.0, size=(64, 48)):
        """Its rectified images have half the focal length."""
        projection = np.pad(INTRINSICS * [[0.5, 1, 1], [1, 0.5, 1], [1, 1, 1]], ((0, 0), (0, 1)))
        matrices = np.full(5, distortion), INTRINSICS.ravel(), np.eye(3).ravel(), projection.ravel()
        region = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        parts = self.header(-0.1, "camera"), *size[::-1], "plumb_bob", *matrices, 0, 0, region
        self.add(-0.1, f"{namespace}/camera_info", self.make("sensor_msgs/CameraInfo", *parts))
        self.tf(-0.1, "base_link", "camera", (2, 0, 1.5), "/tf_static", (-0.5, 0.5, -0.5, 0.5))

    def drive(self, sweeps=5, poses="tf", delay=0, **cloud):
        """Sweeps at 10 Hz, and poses between them."""
        self.tf(-0.1, "base_link", "lidar", LIDAR_MOUNT, "/tf_static")
        for number in range(sweeps):
            self.cloud(number / 10, **cloud)
        for seconds in np.arange(-0.085, sweeps / 10, 0.03):
            if poses == "tf":
                self.tf(seconds, "odom", "base_link", vehicle_at(seconds), delay=delay)
            elif poses == "odometry":
                self.odometry(seconds)
        return self

    def write(self, name="drive", compression=None, chunk_bytes=None):
        """Return a ROS 1 bag's file, or a ROS 2 bag's folder."""
        path = Path(f"{name}.bag" if self.kind == "bag" else name)
        if self.kind == "bag":
            writer = rosbag1.Writer(path)
            writer.chunk_threshold = chunk_bytes or writer.chunk_threshold
            if compression:
                writer.set_compression(writer.CompressionFormat[compression])
        else:
            plugin = rosbag2.StoragePlugin["MCAP" if self.kind == "mcap" else "SQLITE3"]
            writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
            if compression:
                writer.set_compression(
                    rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
                )
        with writer:
            connections = {}
            for recorded, topic, kind, data in sorted(self.messages, key=lambda item: item[0]):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self._store)
                writer.write(connections[topic], _nanoseconds(recorded), data)
        return path


def _nanoseconds(seconds):
    return START * 10**9 + round(seconds * 1e9)
