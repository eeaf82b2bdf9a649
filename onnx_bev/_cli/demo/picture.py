"""The demo's picture: the camera images above three views from above."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from onnx_bev._cli.demo.models import CELLS, RADIUS, REACH
from onnx_bev._cli.demo.scenes import Scene
from onnx_bev._opdef import Array

_SIDE, _GAP, _TITLE, _STRIP = 2 * CELLS, 8, 30, 94
_PAPER, _INK = (24, 26, 32), (235, 235, 235)


def _pixels(xy: Array) -> Array:
    return (xy * (1, -1) + REACH) * (_SIDE / (2 * REACH))


def _colour(number: int) -> Array:
    return 255 * np.array(colorsys.hsv_to_rgb(number * 0.381 % 1, 0.75, 1))


def _from_grid(colours: Array) -> Image.Image:
    """The grid's first row has the least y, which belongs at the bottom."""
    return Image.fromarray(colours[::-1].clip(0, 255).astype(np.uint8)).resize(
        (_SIDE, _SIDE), Image.Resampling.NEAREST
    )


def _lidar(points: Array, neighbours: Array) -> Image.Image:
    canvas = np.zeros((_SIDE, _SIDE, 3), np.uint8)

    def plot(chosen: Array, colour: Array | int, size: int) -> None:
        places = _pixels(chosen[:, :2])
        column, row = places[((places >= 0) & (places < _SIDE - 1)).all(axis=1)].astype(int).T
        for down, right in np.ndindex(size, size):
            canvas[row + down, column + right] = colour

    plot(points, 95, 1)
    for number, ball in enumerate(neighbours):
        if ball[0] >= 0:
            plot(points[ball], _colour(number), 2)
    return Image.fromarray(canvas)


def _outline(panel: Image.Image, scene: Scene) -> None:
    pen = ImageDraw.Draw(panel, "RGBA")
    for x, y, _, dx, dy, _, yaw in scene.boxes[(abs(scene.boxes[:, :6]) < 3 * REACH).all(axis=1)]:
        corners = (
            complex(x, y)
            + np.exp(1j * yaw)
            * (dx * np.array([1, 1, -1, -1]) + 1j * dy * np.array([1, -1, -1, 1]))
            / 2
        )
        pen.polygon(
            _pixels(np.column_stack([corners.real, corners.imag])).ravel().tolist(),
            outline=(*_INK, 170),
        )
    pen.polygon(_pixels(np.array([[0, 1.3], [0.8, -1], [-0.8, -1]])).ravel().tolist(), fill=_INK)


def draw(scene: Scene, results: Mapping[str, Array]) -> Image.Image:
    heatmap = results["heatmap"]
    palette = np.array([_colour(number) for number in range(len(heatmap))])
    panels = {
        "BEVPoolV3: camera colours from above": _from_grid(results["mean_colour"][0, 0]),
        f"StackBallQuery: lidar within {RADIUS:g} m of each box centre": _lidar(
            scene.points, results["neighbours"]
        ),
        "Gaussian: CenterPoint heatmap, a colour for each class": _from_grid(
            palette[heatmap.argmax(axis=0)] * np.sqrt(heatmap.max(axis=0))[..., None]
        ),
    }
    width, top = 3 * (_SIDE + _GAP) + _GAP, _STRIP + _GAP + _TITLE
    page = Image.new("RGB", (width, top + _SIDE + _GAP), _PAPER)
    step = (width - _GAP) / len(scene.images)
    leftward = np.arctan2(scene.cam2lidar[:, 0, 2], scene.cam2lidar[:, 1, 2])
    for place, camera in enumerate(np.argsort(leftward)):
        thumbnail = ImageOps.fit(
            scene.images[camera], (max(1, int(step) - _GAP), _STRIP), centering=(0.5, 0.8)
        )
        page.paste(thumbnail, (_GAP + round(place * step), _GAP))
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(16)
    for place, (title, panel) in enumerate(panels.items()):
        _outline(panel, scene)
        left = _GAP + place * (_SIDE + _GAP)
        page.paste(panel, (left, top))
        pen.text((left, top - 23), title, _INK, font)
    return page
