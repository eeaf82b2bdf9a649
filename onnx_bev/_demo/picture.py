"""The demo's picture: the camera images, and below them four views from above."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from onnx_bev._demo.models import CELLS, RADIUS, REACH
from onnx_bev._opdef import Array
from onnx_bev.frames._writers.captions import INK, colour
from onnx_bev.frames._writers.top_view import TopView
from onnx_bev.streets import CLASSES, Scene

_SIDE, _GAP, _TITLE, _STRIP = 2 * CELLS, 8, 30, 62
_COLUMNS = 2
_PAPER = (24, 26, 32)


def _detections(scene: Scene, boxes: Array, labels: Array) -> TopView:
    view = TopView(_SIDE, REACH)
    view.plot(scene.points)
    view.mark(boxes, labels)
    names = {CLASSES[label]: colour(label) for label in np.unique(labels).tolist()}
    view.captions.legend({"true boxes; faint if hidden": INK, **names})
    return view


def _neighbourhoods(points: Array, neighbours: Array) -> TopView:
    view = TopView(_SIDE, REACH)
    view.plot(points)
    for number, ball in enumerate(neighbours):
        if ball[0] >= 0:
            view.plot(points[ball], colour(number), size=2)
    return view


def _grid(colours: Array) -> TopView:
    view = TopView(_SIDE, REACH)
    view.fill(colours, np.full(2, -REACH), np.full(2, REACH))
    return view


def _heatmap(planes: Array) -> TopView:
    palette = np.array([colour(label) for label in range(len(planes))])
    return _grid(palette[planes.argmax(axis=0)] * np.sqrt(planes.max(axis=0))[..., None])


def _paste_cameras(page: Image.Image, scene: Scene) -> None:
    step = (page.width - _GAP) / len(scene.images)
    rightward = np.arctan2(scene.cam2lidar[:, 0, 2], scene.cam2lidar[:, 1, 2])
    for place, camera in enumerate(np.argsort(rightward)):
        size = (max(1, int(step) - _GAP), _STRIP)
        thumbnail = ImageOps.fit(scene.images[camera], size, centering=(0.5, 0.8))
        page.paste(thumbnail, (_GAP + round(place * step), _GAP))


def draw(scene: Scene, results: Mapping[str, Array]) -> Image.Image:
    panels = {
        "A detector, trained on generated streets: its boxes in colour": _detections(
            scene, results["boxes"], results["labels"]
        ),
        "BEVPoolV3: camera colours from above": _grid(results["mean_colour"][0, 0]),
        f"StackBallQuery: lidar within {RADIUS:g} m of each box centre": _neighbourhoods(
            scene.points, results["neighbours"]
        ),
        "Gaussian: CenterPoint heatmap, a colour for each class": _heatmap(results["heatmap"]),
    }
    width = _COLUMNS * (_SIDE + _GAP) + _GAP
    height = _STRIP + len(panels) // _COLUMNS * (_TITLE + _SIDE) + 2 * _GAP
    page = Image.new("RGB", (width, height), _PAPER)
    _paste_cameras(page, scene)

    pen, font = ImageDraw.Draw(page), ImageFont.load_default(16)
    for place, (title, view) in enumerate(panels.items()):
        view.outline(scene.boxes[scene.labels >= 0])
        view.outline(scene.boxes[scene.labels < 0], opacity=70)
        view.mark_lidar()
        row, column = divmod(place, _COLUMNS)
        left, top = _GAP + column * (_SIDE + _GAP), _GAP + _STRIP + row * (_TITLE + _SIDE)
        pen.text((left, top + 7), title, INK, font)
        page.paste(view.image, (left, top + _TITLE))
    return page
