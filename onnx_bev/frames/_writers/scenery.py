"""What a picture or a Rerun recording shows of a frame, beside the results.

A part that cannot be read is left out with a warning, since the results do not depend on it.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from onnx_bev._errors import InputError
from onnx_bev._opdef import Array
from onnx_bev._opdef.shapes import show
from onnx_bev.frames._detections import Detections
from onnx_bev.frames._frame import Camera, Frame
from onnx_bev.frames._points.fields import position_names
from onnx_bev.frames._points.rows import cut_as_told
from onnx_bev.frames._points.widths import likely_width

_USUAL_WIDTH = 4


class Scenery(NamedTuple):
    positions: Array
    """Finite, `[N, 3]`."""
    cameras: list[Camera]
    labelled: Detections | None


def scenery_of(
    frame: Frame, points: ArrayLike | None, warn: Callable[[str], None] = warnings.warn
) -> Scenery:
    """`points` are shown in place of the frame's own, if they are given."""
    for name, reason in frame.unusable_cameras.items():
        warn(f"left out the camera {name}: {reason}")
    cameras, labelled = [], None
    for camera in frame.cameras:
        try:
            camera.image.load()
            cameras.append(camera)
        except InputError as error:
            warn(f"left out the camera {camera.name}: {error}")
    try:
        labelled = frame.labelled
    except InputError as error:
        warn(f"left out the labelled boxes: {error}")
    positions = _positions(frame.points if points is None else np.asarray(points))
    return Scenery(positions[np.isfinite(positions).all(axis=1)], cameras, labelled)


def _positions(points: Array | None) -> Array:
    if points is None:
        return np.empty((0, 3))
    if points.dtype.names:
        return np.column_stack(
            [points[axis].ravel() for axis in position_names(points.dtype.names)]
        )
    if points.ndim == 1:
        points = cut_as_told(points, likely_width(points, _USUAL_WIDTH))
    if points.ndim == 0 or points.shape[-1] < 3:
        raise InputError(f"the points have shape {show(points.shape)}, expected [N, 3 or more]")
    return points[..., :3].reshape(-1, 3)
