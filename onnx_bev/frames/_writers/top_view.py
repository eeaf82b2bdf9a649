"""Drawing lidar points and boxes from above, with x to the right and y up."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image, ImageDraw

from onnx_bev._opdef import Array
from onnx_bev.frames._geometry import box_corners
from onnx_bev.frames._writers.captions import INK, Captions, Colour, colour

DIM = (95, 95, 95)
_RING = 7
"""A found box that is smaller than a ring of this radius, in pixels, also gets the ring."""
_AROUND_THE_TOP = [0, 2, 6, 4]
"""Of `box_corners`. The first two are those of the front."""
_ARROW_HEAD = 6
_MARGIN = 16


class TopView:
    """A picture of `side` pixels each way, of the ground within `reach` of `centre`."""

    def __init__(self, side: int, reach: float, centre: Array | tuple[int, int] = (0, 0)) -> None:
        self.image = Image.new("RGB", (side, side))
        self.reach = reach
        self._side, self._centre = side, centre
        self._pixels_per_metre = side / (2 * reach)
        self._pen = ImageDraw.Draw(self.image, "RGBA")
        self.captions = Captions(self._pen)

    def _pixels(self, xy: Array) -> Array:
        from_centre = (xy.astype(np.float64) - self._centre) * (1, -1)
        return (from_centre + self.reach) * self._pixels_per_metre

    def fill(self, colours: Array, least: Array, greatest: Array) -> None:
        """Cover a rectangle with a grid of RGB cells, whose first row has the least y."""
        (left, bottom), (right, top) = self._pixels(np.array([least, greatest])).round().astype(int)
        grid = Image.fromarray(colours[::-1].clip(0, 255).astype(np.uint8))
        size = max(right - left, 1), max(bottom - top, 1)
        self.image.paste(grid.resize(size, Image.Resampling.NEAREST), (left, top))

    def plot(self, points: Array, ink: Colour = DIM, size: int = 1) -> None:
        places = self._pixels(points[:, :2]) - (size - 1) / 2
        places = places[((places >= 0) & (places < self._side)).all(axis=1)]
        for shift in np.ndindex(size, size):
            self._pen.point((places + shift).astype(int).ravel().tolist(), ink)

    def _corners(self, box: Array) -> Array:
        return self._pixels(box_corners(box.astype(np.float64))[_AROUND_THE_TOP, :2])

    def _is_drawable(self, boxes: Array) -> Array:
        """Pillow takes very long over a polygon that reaches far outside the picture."""
        extents = np.column_stack([boxes[:, :2] - self._centre, boxes[:, 3:5]])
        is_fine = np.column_stack([abs(extents) < 3 * self.reach, np.isfinite(boxes[:, :7])])
        return np.asarray(is_fine.all(axis=1))

    def outline(self, boxes: Array, opacity: int = 200) -> None:
        """Draw true boxes."""
        for box in boxes[self._is_drawable(boxes)]:
            self._pen.polygon(self._corners(box).ravel().tolist(), outline=(*INK, opacity))

    def mark(self, boxes: Array, labels: Array) -> None:
        """Draw a model's boxes in their labels' colours, each with a line to its front."""
        drawable = self._is_drawable(boxes)
        for box, label in zip(boxes[drawable], labels[drawable].tolist(), strict=True):
            ink, corners, centre = colour(label), self._corners(box), self._pixels(box[:2])
            is_small = box[3:5].max() * self._pixels_per_metre < _RING
            self._pen.line([*corners.ravel(), *corners[0]], ink, width=1 if is_small else 2)
            self._pen.line([*centre, *corners[:2].mean(axis=0)], ink)
            if is_small:
                self._pen.ellipse([*(centre - _RING), *(centre + _RING)], outline=ink)
            if len(box) >= 9 and (abs(box[7:9]) < 3 * self.reach).all():
                self._arrow(centre, self._pixels(box[:2] + box[7:9]), ink)

    def _arrow(self, start: Array, tip: Array, ink: Colour) -> None:
        length = np.linalg.norm(tip - start)
        if length > _ARROW_HEAD:
            along = (tip - start) * _ARROW_HEAD / length
            across = along[::-1] * (0.5, -0.5)
            self._pen.line([*start, *tip], ink)
            self._pen.polygon([*tip, *(tip - along + across), *(tip - along - across)], ink)

    def caption(self, box: Array, text: str, ink: Colour) -> None:
        if self._is_drawable(box[None])[0]:
            x, y = self._pixels(box[:2]).tolist()
            self.captions.above((x, min(*self._corners(box)[:, 1], y - _RING) - 2), text, ink)

    def mark_lidar(self) -> None:
        centre = self._pixels(np.zeros(2))
        if ((centre >= 0) & (centre < self._side)).all():
            self._pen.ellipse([*(centre - 4), *(centre + 4)], fill=INK)

    def scale_bar(self) -> None:
        """Draw a round length, of at most a fifth of the width, in the bottom left corner."""
        longest = 2 * self.reach / 5
        power = 10 ** math.floor(math.log10(longest))
        metres = power * max(digit for digit in (1, 2, 5) if digit <= max(longest / power, 1))
        left, right, y = _MARGIN, _MARGIN + metres * self._pixels_per_metre, self._side - _MARGIN
        self._pen.line([left, y - 4, left, y, right, y, right, y - 4], INK, width=2)
        self.captions.above(((left + right) / 2, y - 4), f"{metres:g} m", INK)
