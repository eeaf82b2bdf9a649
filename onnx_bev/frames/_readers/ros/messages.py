"""From a ROS message's bytes to points, images and poses."""

from __future__ import annotations

import functools
import io
import re
from typing import Any

import numpy as np
from PIL import Image
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from onnx_bev._opdef import Array
from onnx_bev.frames._readers.ros.scanning import Message

_TRANSFORMS = "tf2_msgs/msg/TFMessage"
TRANSFORM_KINDS = ("TFMessage", "tfMessage")
IMAGE_KINDS = ("Image", "CompressedImage")
_TYPES = {
    **dict.fromkeys(TRANSFORM_KINDS, _TRANSFORMS),
    **{kind: f"sensor_msgs/msg/{kind}" for kind in ("PointCloud2", "CameraInfo", *IMAGE_KINDS)},
    "Odometry": "nav_msgs/msg/Odometry",
}
_FIELD_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], 1))
_PIXEL_LAYOUTS = {
    "rgb8": "RGB",
    "bgr8": "BGR",
    "rgba8": "RGBX",
    "bgra8": "BGRX",
    "8UC3": "BGR",
    "mono8": "L",
    "8UC1": "L",
}
"""Pillow's name for each encoding. It has a letter for each byte."""


@functools.cache
def _store(is_ros1: bool) -> Any:
    """These types are the same in every ROS release, so a recording's own are not needed."""
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if _TRANSFORMS not in store.types:
        definition = "geometry_msgs/TransformStamped[] transforms"
        store.register(get_types_from_msg(definition, _TRANSFORMS))
    return store


def decode(message: Message) -> Any:
    """The message as an object. Raises a ValueError if its bytes are damaged."""
    store = _store(message.is_ros1)
    deserialize = store.deserialize_ros1 if message.is_ros1 else store.deserialize_cdr
    try:
        return deserialize(message.data, _TYPES[message.kind])
    except Exception as error:  # damage can make rosbags fail in any way
        raise ValueError(f"a message of {message.topic} is damaged: {error}") from None


def seconds_of(header: Any, message: Message) -> float:
    """A message's own stamp. A driver that leaves it at 0 gets the recorder's time."""
    return (header.stamp.sec * 10**9 + header.stamp.nanosec or message.recorded) / 1e9


def frame_name(name: str) -> str:
    """ROS 1 takes "/lidar" and "lidar" for the same frame of reference."""
    return name.lstrip("/")


def points_of(cloud: Any) -> Array:
    """A PointCloud2 as a structured array, without padding and in the machine's byte order."""
    layout, count = _point_layout(cloud), cloud.height * cloud.width
    # Some drivers leave row_step at 0.
    row_step = max(cloud.row_step, cloud.width * cloud.point_step)
    if count and len(cloud.data) < (cloud.height - 1) * row_step + cloud.width * cloud.point_step:
        raise ValueError(f"a cloud's {len(cloud.data)} bytes cannot hold its {count} points")
    packed = np.dtype([(name, layout[name].newbyteorder("=")) for name in layout.names or ()])
    if not count:
        return np.empty(0, packed)
    shape, strides = (cloud.height, cloud.width), (row_step, cloud.point_step)
    return np.ndarray(shape, layout, cloud.data, strides=strides).astype(packed).ravel()


def _point_layout(cloud: Any) -> np.dtype:
    """A field `f` with several values gives `f_0`, `f_1` and so on, as in a `.pcd` file."""
    fields: dict[str, tuple[np.dtype, int]] = {}
    for field in cloud.fields:
        if field.datatype not in _FIELD_TYPES or not re.match("[a-zA-Z]", field.name):
            continue  # it is padding
        dtype = np.dtype(_FIELD_TYPES[field.datatype])
        dtype = dtype.newbyteorder(">" if cloud.is_bigendian else "<")
        values = max(field.count, 1)  # some drivers leave it at 0
        if field.offset + values * dtype.itemsize > cloud.point_step:
            raise ValueError(f"a cloud's field {field.name!r} ends outside its point")
        for number in range(values):
            name = field.name if values == 1 else f"{field.name}_{number}"
            fields.setdefault(name, (dtype, field.offset + number * dtype.itemsize))
    if not fields:
        raise ValueError("a cloud has no fields")
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype(
        {
            "names": list(fields),
            "formats": formats,
            "offsets": offsets,
            "itemsize": cloud.point_step,
        }
    )


def image_of(picture: Any) -> Image.Image:
    """An Image or a CompressedImage, as RGB."""
    if hasattr(picture, "format"):
        if "bayer" in picture.format:
            raise ValueError(f"its format is {picture.format!r}, which is not yet in colour")
        with Image.open(io.BytesIO(picture.data), formats=["JPEG", "PNG"]) as image:
            return image.convert("RGB")
    if picture.encoding not in _PIXEL_LAYOUTS:
        known = ", ".join(_PIXEL_LAYOUTS)
        raise ValueError(f"its encoding is {picture.encoding!r}, and not one of {known}")
    layout, size = _PIXEL_LAYOUTS[picture.encoding], (picture.width, picture.height)
    step = max(picture.step, picture.width * len(layout))
    if len(picture.data) < picture.height * step:
        raise ValueError(f"its {len(picture.data)} bytes cannot hold {size[0]} x {size[1]} pixels")
    mode = "L" if layout == "L" else "RGB"
    return Image.frombytes(mode, size, picture.data.tobytes(), "raw", layout, step).convert("RGB")


def size_of(picture: Any) -> tuple[int, int]:
    """The width and the height of an Image or a CompressedImage."""
    if not hasattr(picture, "format"):
        return picture.width, picture.height
    with Image.open(io.BytesIO(picture.data), formats=["JPEG", "PNG"]) as image:
        return image.size
