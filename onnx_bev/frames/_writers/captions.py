"""Colours, and text in pictures."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence

from PIL import ImageDraw, ImageFont

from onnx_bev._text import escaped, one_line

Colour = tuple[int, ...]

INK = (235, 235, 235)
_SHADE = (0, 0, 0, 170)
_FIRST_COLOURS = (
    *((255, 97, 97), (97, 255, 141), (186, 120, 255), (255, 230, 80), (80, 230, 255)),
    *((255, 110, 215), (180, 220, 30), (110, 150, 255), (255, 160, 40), (30, 190, 160)),
)
"""As many as nuScenes has classes. Each can be told from the others, and read on black."""
_LINE_HEIGHT = 17
_LONGEST_NAME = 40


def colour(number: int) -> Colour:
    """Bright colours, with neighbouring numbers far apart."""
    if 0 <= number < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[number]
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.381 % 1, 0.35, 1))


def drawable(name: str) -> str:
    """The font has few letters beyond ASCII, and draws all the others as the same box."""
    return escaped(one_line(name), "ascii")[:_LONGEST_NAME]


def _overlap(one: Sequence[float], other: Sequence[float]) -> bool:
    """Each rectangle is its left, top, right and bottom."""
    return all(one[axis] < other[axis + 2] and other[axis] < one[axis + 2] for axis in (0, 1))


class Captions:
    """The text of one picture."""

    def __init__(self, pen: ImageDraw.ImageDraw) -> None:
        self._pen, self._font = pen, ImageFont.load_default(12)
        self._taken: list[Sequence[float]] = []

    def above(self, place: tuple[float, float], text: str, ink: Colour) -> None:
        """Write above a pixel, unless that would cover earlier text."""
        area = self._pen.textbbox(place, text, self._font, anchor="md")
        if not any(_overlap(area, earlier) for earlier in self._taken):
            self._taken.append(area)
            self._pen.rectangle(area, fill=_SHADE)
            self._pen.text(place, text, ink, self._font, anchor="md")

    def legend(self, lines: Mapping[str, Colour]) -> None:
        """Write in the top left corner."""
        font = ImageFont.load_default(14)
        for row, (text, ink) in enumerate(lines.items()):
            place = (6, 4 + row * _LINE_HEIGHT)
            self._taken.append(self._pen.textbbox(place, text, font))
            self._pen.rectangle(self._taken[-1], fill=_SHADE)
            self._pen.text(place, text, ink, font)
