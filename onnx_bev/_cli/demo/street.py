"""A generated crossroads, seen by ray-casting from six cameras and a lidar."""

from __future__ import annotations

import numpy as np
from PIL import Image

from onnx_bev._cli.demo.scenes import Scene
from onnx_bev._opdef import Array

_GROUND = -1.9
_CROSSING = 17.0
_AHEAD = np.pi / 2
_SIZES = {
    0: (4.5, 1.9, 1.5),
    1: (7.0, 2.4, 2.8),
    3: (11.0, 2.7, 3.2),
    7: (0.7, 0.7, 1.75),
    8: (0.5, 0.5, 0.8),
}
_OBJECTS = (  # label, x, y, yaw, colour
    (0, 0.2, 27.0, _AHEAD, (220, 40, 40)),
    (0, -3.6, 7.5, -_AHEAD, (40, 100, 230)),
    (0, 3.8, -7.0, _AHEAD, (245, 245, 245)),
    (0, -0.4, -15.0, _AHEAD + 0.15, (40, 190, 120)),
    (0, 9.5, 15.0, 0.35, (250, 140, 30)),
    (0, -16.0, -3.0, 0.6, (170, 70, 200)),
    (1, -6.5, -21.0, -_AHEAD, (60, 190, 220)),
    (3, -17.0, 19.5, np.pi, (245, 205, 40)),
    (7, 8.2, 3.0, 0.0, (240, 80, 160)),
    (7, -8.6, -8.0, 1.0, (30, 60, 160)),
    (7, 2.5, 11.0, 0.0, (230, 60, 50)),
    (8, 5.5, -0.5, 0.0, (255, 110, 0)),
)
_BUILDINGS = (  # x, y, dx, dy, height, colour
    (27.0, -12.0, 12.0, 30.0, 9.0, (175, 105, 80)),
    (-31.0, -16.0, 10.0, 26.0, 12.0, (205, 190, 160)),
    (24.0, 33.0, 20.0, 8.0, 7.0, (140, 150, 175)),
)


def _ground_colour(x: Array, y: Array) -> Array:
    side, across = abs(x), abs(y - _CROSSING)
    lanes = ((abs(side - 1.9) < 0.15) & (y % 6 < 3) & (across > 9)) | (
        (across < 0.2) & (x % 6 < 3) & (side > 9)
    )
    zebra = (abs(across - 6.5) < 1.3) & (side < 6.5) & (x % 1.8 < 0.9)
    areas = [lanes | zebra, (side < 7) | (across < 4.5), (side < 9.5) | (across < 7)]
    colours = np.array([(240, 240, 235), (72, 74, 80), (170, 165, 155), (85, 135, 70)])
    return colours[np.select(areas, range(3), 3)]


@np.errstate(all="ignore")
def _cast(origin: Array, rays: Array, boxes: Array, paints: Array) -> tuple[Array, Array]:
    """How far each of `rays` `[3, n]` goes, in its own length, and the colour that it meets."""
    reach = np.where(rays[2] < 0, (_GROUND - origin[2]) / rays[2], np.inf)
    colour = _ground_colour(*(origin[:2, None] + rays[:2] * reach))
    colour[np.isinf(reach)] = (160, 200, 240)
    for box, paint in zip(boxes, paints, strict=True):
        cos, sin = np.cos(box[6]), np.sin(box[6])
        turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        start, local = (turn @ (origin - box[:3]))[:, None], turn @ rays
        half = np.copysign(box[3:6, None] / 2, local)
        enter, leave = (-half - start) / local, (half - start) / local
        distance = enter.max(axis=0)
        hit = (distance > 0) & (distance < leave.min(axis=0)) & (distance < reach)
        reach[hit] = distance[hit]
        colour[hit] = paint * np.array([0.8, 0.9, 1.0])[enter[:, hit].argmax(axis=0), None]
    return reach, colour


def generate() -> Scene:
    labelled = [
        (x, y, _GROUND + _SIZES[label][2] / 2, *_SIZES[label], yaw)
        for label, x, y, yaw, _ in _OBJECTS
    ]
    buildings = [
        (x, y, _GROUND + height / 2, dx, dy, height, 0.0) for x, y, dx, dy, height, _ in _BUILDINGS
    ]
    solids, paints = (
        np.array(labelled + buildings),
        np.array([item[-1] for item in (*_OBJECTS, *_BUILDINGS)]),
    )

    azimuth, elevation = np.meshgrid(
        np.radians(np.arange(0, 360, 0.4)), np.radians(np.linspace(-28, 6, 64)), indexing="ij"
    )
    beams = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]).reshape(3, -1)
    reach = _cast(np.zeros(3), beams, solids, paints)[0]
    points = (beams[:, reach < 70] * reach[reach < 70]).T

    width, height = 704, 256
    intrinsics = np.array([[480, 0, width / 2], [0, 480, 60], [0, 0, 1.0]])
    pixels = np.stack(
        [*np.meshgrid(np.arange(width), np.arange(height)), np.ones((height, width))]
    ).reshape(3, -1)
    images, poses = [], []
    for heading in np.radians([90, 30, 150, -90, -150, -30]):
        cos, sin = np.cos(heading), np.sin(heading)
        pose = np.array(
            [[sin, 0, cos, 0.2 * cos], [-cos, 0, sin, 0.2 * sin], [0, -1, 0, -0.1], [0, 0, 0, 1]]
        )
        colour = _cast(
            pose[:3, 3], pose[:3, :3] @ np.linalg.inv(intrinsics) @ pixels, solids, paints
        )[1]
        images.append(Image.fromarray(colour.astype(np.uint8).reshape(height, width, 3)))
        poses.append(pose)
    labels = np.array([item[0] for item in _OBJECTS], np.int32)
    return Scene(
        images,
        np.array([intrinsics] * 6),
        np.array(poses),
        points.astype("f"),
        np.array(labelled, "f"),
        labels,
    )
