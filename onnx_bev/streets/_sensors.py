"""Seeing a street, by casting rays from a lidar and from six cameras.

The sensors are level and the solids upright. So all the rays of one column, of an image or a sweep,
pass over the same line on the ground, and a solid is tested only against the columns that cross it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from onnx_bev._opdef import Array
from onnx_bev.streets._layout import GROUND, SHADES, Street

_WIDTH, _HEIGHT, _FOCAL_LENGTH, _HORIZON = 352, 128, 240.0, 30.0
_HEADINGS = np.radians([90, 30, 150, -90, -150, -30])
_CAMERA_OFFSET, _CAMERA_HEIGHT = 0.2, -0.1
_SKY = (160, 200, 240)

_AZIMUTHS = np.radians(np.arange(0, 360, 0.4))
_ELEVATIONS = np.radians(np.linspace(-28, 6, 64))
_LIDAR_REACH, _LIDAR_NOISE = 70.0, 0.02


class _Rays(NamedTuple):
    """At distance t, a ray is over `starts + t * directions`, at a z of `height + t * slopes`."""

    starts: Array
    """`[columns]`, as x + iy."""
    directions: Array
    """`[columns]`, as x + iy."""
    height: float
    slopes: Array
    """`[rows]`."""


class _Hits(NamedTuple):
    """What each ray meets first, as `[columns, rows]`."""

    distance: Array
    """Infinite for the sky."""
    solid: Array
    """Its number; -1 for the ground or the sky."""
    light: Array
    """How bright that side of the solid is."""


def _span(start: Array | float, step: Array, least: float, greatest: float) -> tuple[Array, Array]:
    """The first and the last t at which `start + t * step` lies between two bounds."""
    at_least, at_greatest = (least - start) / step, (greatest - start) / step
    return np.minimum(at_least, at_greatest), np.maximum(at_least, at_greatest)


@np.errstate(divide="ignore", invalid="ignore")  # for rays that run parallel to a side
def _cast(rays: _Rays, boxes: Array) -> _Hits:
    to_ground = np.where(rays.slopes < 0, (GROUND - rays.height) / rays.slopes, np.inf)
    distance = np.tile(to_ground.astype(np.float32), (len(rays.starts), 1))
    hits = _Hits(distance, np.full(distance.shape, -1, np.int16), np.ones_like(distance))

    for number, (x, y, _, length, width, height, yaw) in enumerate(boxes):
        unturn = np.exp(-1j * yaw)
        starts, directions = (rays.starts - complex(x, y)) * unturn, rays.directions * unturn
        along = _span(starts.real, directions.real, -length / 2, length / 2)
        across = _span(starts.imag, directions.imag, -width / 2, width / 2)
        enters, leaves = np.maximum(along[0], across[0]), np.minimum(along[1], across[1])
        columns = np.flatnonzero((enters > 0) & (enters < leaves))
        if not len(columns):
            continue

        upright = _span(rays.height, rays.slopes, GROUND, GROUND + height)
        reach = np.maximum(enters[columns, None], upright[0])
        is_hit = reach < np.minimum(leaves[columns, None], upright[1])
        crossing, row = np.nonzero(is_hit & (reach < distance[columns]))
        column = columns[crossing]
        distance[column, row] = reach[crossing, row]
        hits.solid[column, row] = number
        hits.light[column, row] = np.where(along[0] > across[0], 0.8, 1.0)[column]
    return hits


def scan(street: Street, rng: Generator) -> tuple[Array, Array]:
    """The lidar's points, and how many of them fall on each solid."""
    directions = np.exp(1j * _AZIMUTHS)
    rays = _Rays(np.zeros_like(directions), directions, 0.0, np.tan(_ELEVATIONS))
    hits = _cast(rays, street.boxes)

    column, row = np.nonzero(hits.distance < _LIDAR_REACH)
    distance = hits.distance[column, row] + rng.normal(0, _LIDAR_NOISE, len(row))
    places = directions[column] * distance
    points = np.column_stack([places.real, places.imag, rays.slopes[row] * distance])
    solids = hits.solid[column, row]
    return points.astype(np.float32), np.bincount(solids[solids >= 0], minlength=len(street.boxes))


def intrinsics() -> Array:
    matrix = [[_FOCAL_LENGTH, 0, _WIDTH / 2], [0, _FOCAL_LENGTH, _HORIZON], [0, 0, 1]]
    return np.array([matrix] * len(_HEADINGS))


def poses() -> Array:
    """A camera's own axes point right, down and forward."""
    return np.array(
        [
            [
                [sin, 0, cos, _CAMERA_OFFSET * cos],
                [-cos, 0, sin, _CAMERA_OFFSET * sin],
                [0, -1, 0, _CAMERA_HEIGHT],
                [0, 0, 0, 1],
            ]
            for cos, sin in zip(np.cos(_HEADINGS), np.sin(_HEADINGS), strict=True)
        ]
    )


def photograph(street: Street) -> list[Image.Image]:
    return [_image(street, np.exp(1j * heading)) for heading in _HEADINGS]


def _image(street: Street, forward: complex) -> Image.Image:
    rightward = (np.arange(_WIDTH) - _WIDTH / 2) / _FOCAL_LENGTH
    slopes = (_HORIZON - np.arange(_HEIGHT)) / _FOCAL_LENGTH
    start, directions = _CAMERA_OFFSET * forward, forward * (1 - 1j * rightward)
    rays = _Rays(np.full(_WIDTH, start), directions, _CAMERA_HEIGHT, slopes)
    hits = _cast(rays, street.boxes)

    pixels = np.full((_WIDTH, _HEIGHT, 3), _SKY, np.uint8)
    is_downward = slopes < 0
    places = start + directions[:, None] * (GROUND - _CAMERA_HEIGHT) / slopes[is_downward]
    pixels[:, is_downward] = street.crossroads.colours(places.astype(np.complex64))

    column, row = np.nonzero(hits.solid >= 0)
    solid = hits.solid[column, row]
    above_ground = _CAMERA_HEIGHT + slopes[row] * hits.distance[column, row] - GROUND
    shade = (SHADES * above_ground / street.boxes[solid, 5]).astype(int).clip(0, SHADES - 1)
    pixels[column, row] = street.colours[solid, shade] * hits.light[column, row, None]
    return Image.fromarray(pixels.transpose(1, 0, 2))
