"""Sweeps as the data sets store them, made from a generated street."""

import functools

import numpy as np

from onnx_bev import streets
from onnx_bev._detector_info import PointFormat

XYZI = ["x", "y", "z", "intensity"]
GRID = [-50, -50, -3, 50, 50, 3]
KITTI = PointFormat(XYZI, GRID, "KITTI")
NUSCENES = PointFormat([*XYZI, "timestamp"], GRID, "nuScenes", age_column="timestamp")
WAYMO = PointFormat([*XYZI, "elongation"], GRID, "Waymo")
WAYMO_FRAMES = PointFormat([*WAYMO.columns, "timestamp"], GRID, "Waymo", age_column="timestamp")
ROWS = 5040
"""It divides by every width up to 10."""


@functools.cache
def _positions():
    return streets.generate(1).points[::9][:ROWS]


def stored(data_set):
    rng = np.random.default_rng(0)
    intensity = (rng.beta(1, 6, ROWS) * (rng.random(ROWS) > 0.2)).round(3)
    raw = np.where(rng.random(ROWS) < 0.02, 3000, intensity)
    flag = np.where(np.arange(ROWS) % 100 == 7, 1, -1)
    others = {
        "positions": [],
        "KITTI": [intensity],
        "nuScenes": [(intensity * 255).round(), np.arange(ROWS) % 32],
        "Lyft": [np.full(ROWS, 100), np.ones(ROWS)],
        "Waymo": [raw, rng.exponential(0.1, ROWS), flag],
        "colours": list(rng.random((3, ROWS))),
        "radar": [*rng.normal(0, 5, (3, ROWS)), -(np.arange(ROWS) // 1100)],
    }
    return np.column_stack([_positions(), *others[data_set]]).astype("f4")


def variations(points):
    """Ordinary frames of the same sensor."""
    rng = np.random.default_rng(1)
    second_returns_missing = points.copy()
    second_returns_missing[1::2] = 0
    yield from (points, rng.permutation(points), np.vstack([points, points[::3]]))
    yield from (points[::step] for step in (2, 16, 32, 200))
    yield from (points[start : start + count] for count in (0, 1, 2, 12, 60) for start in (0, 7))
    yield from (points[points[:, 0] > 0], points[(abs(points[:, :2] - 4) < 3).all(axis=1)])
    yield from (points[:1].repeat(120, axis=0), second_returns_missing)
