"""Laying out a random crossroads. A place on the ground is the complex number x + iy."""

from __future__ import annotations

import cmath
import colorsys
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from onnx_bev._opdef import Array
from onnx_bev.streets._kinds import KINDS, PAINT, Kind

GROUND = -1.9
"""The height of the ground, seen from the lidar."""
SHADES = 20
"""A solid's colours are listed for this many equal steps of its height."""

_REACH = 36.0
_HALF_ROAD, _HALF_STREET = 7.0, 9.5  # without and with the pavement
_LANES = (-5.25, -1.75, 1.75, 5.25)
_LEAST_GAP = 0.8
_TRIES = 20
_MARKING, _ASPHALT, _PAVEMENT, _GRASS = (
    (240, 240, 235),
    (72, 74, 80),
    (170, 165, 155),
    (95, 145, 75),
)


class _Footprint(NamedTuple):
    centre: complex
    length: float
    width: float
    yaw: float

    def half_extent(self, direction: float) -> float:
        turn = self.yaw - direction
        return (self.length * abs(math.cos(turn)) + self.width * abs(math.sin(turn))) / 2

    def is_clear_of(self, other: _Footprint) -> bool:
        """Two rectangles are apart if they are so along one of their four sides' directions."""
        for direction in (self.yaw, self.yaw + math.pi / 2, other.yaw, other.yaw + math.pi / 2):
            distance = abs(((other.centre - self.centre) * cmath.rect(1, -direction)).real)
            if distance > self.half_extent(direction) + other.half_extent(direction) + _LEAST_GAP:
                return True
        return False


_OUR_CAR = _Footprint(0j, 5.0, 2.5, math.pi / 2)


class Crossroads(NamedTuple):
    """Two roads that meet at right angles."""

    centre: complex
    heading: float
    """The direction of one of them."""

    def roads(self) -> list[_Footprint]:
        directions = (self.heading, self.heading + math.pi / 2)
        return [_Footprint(self.centre, 1000, 2 * _HALF_ROAD, yaw) for yaw in directions]

    def colours(self, places: Array) -> Array:
        """The ground's RGB colour at each place."""
        local = (places - self.centre) * cmath.rect(1, -self.heading)
        across = np.minimum(abs(local.real), abs(local.imag))  # from the nearer road's middle
        along = np.maximum(abs(local.real), abs(local.imag))
        is_dash = (across < 0.15) & (along > 13) & _is_in_first_half(along, 6)
        is_zebra = (across < 6.5) & (abs(along - 10) < 1.3) & _is_in_first_half(across + 0.45, 1.8)
        areas = [is_dash | is_zebra, across < _HALF_ROAD, across < _HALF_STREET]
        palette = np.array([_MARKING, _ASPHALT, _PAVEMENT, _GRASS], np.uint8)
        return palette.take(np.select(areas, range(3), 3), axis=0)


def _is_in_first_half(distance: Array, period: float) -> Array:
    return (distance * (2 / period)).astype(np.int32) & 1 == 0


@dataclass
class Street:
    """The ground, and the solids that stand on it."""

    crossroads: Crossroads
    boxes: Array
    """`[solids, 7]`."""
    labels: Array
    """-1 for scenery."""
    colours: Array
    """`[solids, SHADES, 3]`, from the ground up."""


def lay_out(rng: Generator) -> Street:
    heading = math.pi / 2 + rng.uniform(-0.6, 0.6)
    seen_from_our_lane = complex(rng.uniform(-25, 25), rng.choice(_LANES))
    crossroads = Crossroads(seen_from_our_lane * cmath.rect(1, heading), heading)

    taken, boxes, labels, colours = [_OUR_CAR], [], [], []
    for kind in KINDS:
        for _ in range(rng.integers(kind.most // 3, kind.most + 1)):
            length, width, height = kind.size * rng.uniform(0.93, 1.07, 3)
            found = _find_room(rng, crossroads, taken, kind, length, width)
            if found is None:
                continue
            taken.append(found)
            x, y = found.centre.real, found.centre.imag
            boxes.append((x, y, GROUND + height / 2, length, width, height, found.yaw))
            labels.append(kind.label)
            colours.append(_colours(rng, kind))
    return Street(crossroads, np.array(boxes), np.array(labels), np.array(colours))


def _find_room(
    rng: Generator,
    crossroads: Crossroads,
    taken: list[_Footprint],
    kind: Kind,
    length: float,
    width: float,
) -> _Footprint | None:
    is_on_road = rng.random() < kind.on_road
    obstacles = taken if kind.on_road else [*crossroads.roads(), *taken]
    for _ in range(_TRIES):
        centre, yaw = _in_a_lane(rng, crossroads) if is_on_road else _anywhere(rng)
        footprint = _Footprint(centre, length, width, yaw)
        is_in_reach = max(abs(centre.real), abs(centre.imag)) < _REACH
        if is_in_reach and all(map(footprint.is_clear_of, obstacles)):
            return footprint
    return None


def _in_a_lane(rng: Generator, crossroads: Crossroads) -> tuple[complex, float]:
    direction = crossroads.heading + rng.integers(2) * math.pi / 2
    on_the_road = complex(rng.uniform(-60, 60), rng.choice(_LANES) + rng.normal(0, 0.3))
    centre = crossroads.centre + on_the_road * cmath.rect(1, direction)
    return centre, direction + rng.normal(0, 0.06)


def _anywhere(rng: Generator) -> tuple[complex, float]:
    return complex(*rng.uniform(-_REACH, _REACH, 2)), rng.uniform(-math.pi, math.pi)


def _colours(rng: Generator, kind: Kind) -> Array:
    paint = 255 * np.array(colorsys.hsv_to_rgb(*rng.uniform((0, 0, 0.55), (1, 0.85, 1))))
    bands = np.array([paint if colour is PAINT else colour for colour in kind.bands.values()])
    heights = (np.arange(SHADES) + 0.5) / SHADES
    return bands[np.searchsorted(list(kind.bands), heights)] * rng.uniform(0.8, 1)
