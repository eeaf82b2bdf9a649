"""The kinds of things that stand in a street."""

from __future__ import annotations

from typing import NamedTuple

from onnx_bev.streets._scene import CLASSES

Colour = tuple[int, int, int]

PAINT = None
"""In the place of a colour: each thing gets a random one of its own."""

_TYRE, _GLASS, _SKIN = (25, 25, 28), (70, 110, 140), (205, 155, 120)
_ORANGE, _WHITE, _STONE = (255, 110, 0), (240, 240, 240), (150, 145, 135)


class Kind(NamedTuple):
    name: str
    size: tuple[float, float, float]
    """The usual length, width and height."""
    most: int
    """How many a street can have."""
    on_road: float
    """The share of them that stand in a lane."""
    bands: dict[float, Colour | None]
    """From the ground up: each colour, under the share of the height at which it ends."""

    @property
    def label(self) -> int:
        return CLASSES.index(self.name) if self.name in CLASSES else -1


_CAR, _TRUCK, _PERSON, _CONE = (4.5, 1.9, 1.5), (7.0, 2.4, 2.8), (0.7, 0.7, 1.75), (0.5, 0.5, 0.8)

# The large ones come first, while there is room for them.
KINDS = (
    Kind("building", (20, 9, 9), 5, 0, {0.15: _STONE, 0.3: PAINT, 0.45: _GLASS, 1: PAINT}),
    Kind("bus", (11.0, 2.7, 3.2), 2, 0.9, {0.1: _TYRE, 0.45: PAINT, 0.85: _GLASS, 1: _WHITE}),
    Kind("truck", _TRUCK, 3, 0.7, {0.3: _TYRE, 1: PAINT}),
    Kind("car", _CAR, 12, 0.7, {0.2: _TYRE, 0.6: PAINT, 0.9: _GLASS, 1: PAINT}),
    Kind("pedestrian", _PERSON, 10, 0.2, {0.45: (40, 45, 80), 0.8: PAINT, 1: _SKIN}),
    Kind("traffic cone", _CONE, 7, 0.5, {0.45: _ORANGE, 0.65: _WHITE, 1: _ORANGE}),
    # To a lidar, these are a truck, a car, a pedestrian and a cone.
    Kind("shed", _TRUCK, 3, 0, {0.85: (140, 95, 55), 1: (110, 50, 40)}),
    Kind("hedge", _CAR, 7, 0, {1: (35, 95, 40)}),
    Kind("post", _PERSON, 7, 0, {1: _STONE}),
    Kind("shrub", _CONE, 5, 0, {1: (50, 80, 35)}),
)
