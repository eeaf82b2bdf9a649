"""Drawing boxes on a camera's image."""

from __future__ import annotations

import itertools

import numpy as np
from PIL import ImageDraw

from onnx_bev._opdef import Array
from onnx_bev.frames._frame import Camera
from onnx_bev.frames._geometry import CORNER_SIGNS, box_corners, moved
from onnx_bev.frames._writers.captions import Captions, Colour

_EDGES = [
    (first, second)
    for first, second in itertools.combinations(range(8), 2)
    if (CORNER_SIGNS[first] != CORNER_SIGNS[second]).sum() == 1
]
_CROSS_ON_THE_FRONT = [(0, 3), (1, 2)]
_NEAREST = 0.1
"""In metres. Nothing nearer to the camera is drawn."""


class CameraView:
    """A copy of the image, scaled to fit into `size`."""

    def __init__(self, camera: Camera, size: tuple[int, int]) -> None:
        scale = min(np.divide(size, camera.image.size))
        width, height = (max(round(side * scale), 1) for side in camera.image.size)
        self.image = camera.image.convert("RGB").resize((width, height))
        self._pen = ImageDraw.Draw(self.image, "RGBA")
        self.captions = Captions(self._pen)
        # It takes a position to (u * depth, v * depth, depth), for the pixel u, v.
        lidar2cam = np.linalg.inv(camera.cam2lidar)
        self._projection = np.diag([scale, scale, 1]) @ camera.cam2img @ lidar2cam[:3]
        # Each row, times such a position and a 1, is at least 0 on the visible side of one plane.
        self._planes = np.array(
            [
                [0, 0, 1, -_NEAREST],
                [1, 0, 0, 0],
                [0, 1, 0, 0],
                [-1, 0, width, 0],
                [0, -1, height, 0],
            ]
        )

    def outline(self, box: Array, ink: Colour, is_found: bool = True) -> tuple[float, float] | None:
        """Draw what is visible of a box, and return the pixel above that, if there is any."""
        if not np.isfinite(box[:7]).all():
            return None
        corners = moved(box_corners(box.astype(np.float64)), self._projection)
        insides = corners @ self._planes[:, :3].T + self._planes[:, 3]
        if (insides < 0).all(axis=0).any():
            return None
        ends = []
        for edge in map(list, _EDGES + _CROSS_ON_THE_FRONT * is_found):
            if (line := _visible_part(corners[edge], insides[edge])) is not None:
                pixels = line[:, :2] / line[:, 2:]
                self._pen.line(pixels.ravel().tolist(), ink, width=1 + is_found)
                ends.append(pixels)
        if not ends:
            return None
        across, down = np.concatenate(ends).T
        return (across.min() + across.max()) / 2, down.min() - 2


def _visible_part(line: Array, insides: Array) -> Array | None:
    """The part of a line `[2, 3]` whose values `[2, planes]` are all at least 0."""
    least, greatest = 0.0, 1.0
    for start, end in insides.T:
        if start < 0 and end < 0:
            return None
        if start < 0:
            least = max(least, start / (start - end))
        elif end < 0:
            greatest = min(greatest, start / (start - end))
    return line[0] + np.outer([least, greatest], line[1] - line[0]) if least < greatest else None
