"""Drawing lidar points and boxes from above, with x to the right and y up."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from onnx_bev._opdef import Array

Colour = tuple[int, ...]

INK, DIM = (235, 235, 235), (95, 95, 95)
_RING = 7
"""A found box that is smaller than a ring of this radius, in pixels, also gets the ring."""
_LINE_HEIGHT = 17


def colour(number: int) -> Colour:
    """Bright colours, with neighbouring numbers far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.381 % 1, 0.62, 1))


def _overlap(one: Sequence[float], other: Sequence[float]) -> bool:
    """Each rectangle is its left, top, right and bottom."""
    return all(one[axis] < other[axis + 2] and other[axis] < one[axis + 2] for axis in (0, 1))


class TopView:
    """A picture of `side` pixels each way, of the ground within `reach` of `centre`."""

    def __init__(self, side: int, reach: float, centre: Array | tuple[int, int] = (0, 0)) -> None:
        self.image = Image.new("RGB", (side, side))
        self._side, self._reach, self._centre = side, reach, centre
        self._pen = ImageDraw.Draw(self.image, "RGBA")
        self._captions: list[tuple[float, float, float, float]] = []

    def _pixels(self, xy: Array) -> Array:
        from_centre = (xy.astype(np.float64) - self._centre) * (1, -1)
        return (from_centre + self._reach) * (self._side / (2 * self._reach))

    def fill(self, colours: Array) -> None:
        """Cover the picture with a grid of RGB cells, whose first row has the least y."""
        grid = Image.fromarray(colours[::-1].clip(0, 255).astype(np.uint8))
        self.image.paste(grid.resize(self.image.size, Image.Resampling.NEAREST))

    def plot(self, points: Array, ink: Colour = DIM, size: int = 1) -> None:
        places = self._pixels(points[:, :2])
        places = places[((places >= 0) & (places < self._side)).all(axis=1)]
        for shift in np.ndindex(size, size):
            self._pen.point((places + shift).astype(int).ravel().tolist(), ink)

    def _corners(self, box: Array) -> list[float]:
        x, y, _, length, width, _, yaw = box[:7].tolist()
        upright = (length * np.array([1, 1, -1, -1]) + 1j * width * np.array([1, -1, -1, 1])) / 2
        corners = complex(x, y) + np.exp(1j * yaw) * upright
        return self._pixels(np.column_stack([corners.real, corners.imag])).ravel().tolist()

    def _is_drawable(self, boxes: Array) -> Array:
        """Pillow takes very long over a polygon that reaches far outside the picture."""
        extents = np.column_stack([boxes[:, :2] - self._centre, boxes[:, 3:5]])
        return (abs(extents) < 3 * self._reach).all(axis=1) & np.isfinite(boxes[:, 6])

    def outline(self, boxes: Array, opacity: int = 200) -> None:
        for box in boxes[self._is_drawable(boxes)]:
            self._pen.polygon(self._corners(box), outline=(*INK, opacity))

    def mark(self, boxes: Array, labels: Array) -> None:
        """Fill a model's boxes, with a colour for each label."""
        drawable = self._is_drawable(boxes)
        for box, label in zip(boxes[drawable], labels[drawable].tolist(), strict=True):
            ink = colour(label)
            self._pen.polygon(self._corners(box), fill=(*ink, 150), outline=ink)
            if box[3:5].max() * self._side / (2 * self._reach) < _RING:
                centre = self._pixels(box[:2])
                self._pen.ellipse([*(centre - _RING), *(centre + _RING)], outline=ink)

    def caption(self, box: Array, text: str, ink: Colour) -> None:
        """Write above a box, unless that would cover an earlier caption."""
        if not self._is_drawable(box[None])[0]:
            return
        x, y = self._pixels(box[:2]).tolist()
        place = x, min(*self._corners(box)[1::2], y - _RING) - 2
        font = ImageFont.load_default(12)
        area = self._pen.textbbox(place, text, font, anchor="md")
        if not any(_overlap(area, earlier) for earlier in self._captions):
            self._captions.append(area)
            self._pen.text(place, text, ink, font, anchor="md")

    def mark_lidar(self) -> None:
        centre = self._pixels(np.zeros(2))
        if ((centre >= 0) & (centre < self._side)).all():
            self._pen.ellipse([*(centre - 4), *(centre + 4)], fill=INK)

    def legend(self, lines: Mapping[str, Colour]) -> None:
        font = ImageFont.load_default(14)
        for row, (text, ink) in enumerate(lines.items()):
            place = (6, 4 + row * _LINE_HEIGHT)
            self._pen.rectangle(self._pen.textbbox(place, text, font), fill=(0, 0, 0, 190))
            self._pen.text(place, text, ink, font)
