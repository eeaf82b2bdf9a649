"""Generated streets, seen by six cameras and a lidar: labelled data with nothing to download."""

from __future__ import annotations

import numpy as np

from onnx_bev._errors import InputError
from onnx_bev.streets import _layout, _sensors
from onnx_bev.streets._scene import CLASSES, Scene
from onnx_bev.streets._scoring import score

__all__ = ["CLASSES", "Scene", "generate", "score"]

_LEAST_POINTS = 5
"""An object that fewer lidar points fall on counts as hidden."""


def generate(seed: int) -> Scene:
    """Make a crossroads with cars, trucks, buses, pedestrians and cones, and view it.

    It also has unlabelled things of the same sizes, such as hedges and posts, which only their
    look tells apart. Everything is a box on flat ground.

    Args:
        seed: Picks the street; at least 0. Another release may make another street of it.

    Returns:
        The scene, with images of 352 by 128 pixels. An object that fewer than 5 lidar points fall
        on has the label -1.

    Raises:
        InputError: `seed` is not a whole number of at least 0.
    """
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed is {seed!r}, expected a whole number of at least 0")
    rng = np.random.default_rng(seed)
    street = _layout.lay_out(rng)
    points, points_on_solid = _sensors.scan(street, rng)

    is_object = street.labels >= 0
    labels = np.where(points_on_solid >= _LEAST_POINTS, street.labels, -1)
    return Scene(
        images=_sensors.photograph(street),
        cam2img=_sensors.intrinsics(),
        cam2lidar=_sensors.poses(),
        points=points,
        boxes=street.boxes[is_object].astype(np.float32),
        labels=labels[is_object].astype(np.int32),
    )
