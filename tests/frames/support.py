"""Sweeps as the data sets store them, a detector that shows its input, and a drive."""

import dataclasses
import functools

import numpy as np
import onnx

from onnx_bev import streets
from onnx_bev._cli.main import main
from onnx_bev._detector_info import KEY, Column, DetectorInfo, PointFormat
from tests.support import parse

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


def echo_detector(path=None, point_format=NUSCENES, classes=("car",), **changes):
    """A 4 x 2 x 1.5 box at each point. Its score is the intensity, and its vx the point's age."""
    point_format = dataclasses.replace(point_format, **{"data_set": None} | changes)
    width = len(point_format.columns)
    model = parse(f"""g (float[N, {width}] points) => (float[N, 9] boxes, float[N] scores, int64[N] labels)
        <float[9] rest = {{0, 0, 0, 4, 2, 1.5, 0.3, 0, 0}}, int64 three = {{3}}> {{
            boxes = Gemm(points, places, rest)
            scores = Gather <axis = 1> (points, three)
            count = Shape(scores)
            labels = ConstantOfShape <value = int64[1] {{0}}> (count)
        }}""")
    places = np.eye(9, dtype="f4")[[0, 1, 2, 3, 7][:width]]
    places[3] = 0
    model.graph.initializer.append(onnx.numpy_helper.from_array(places, "places"))
    described = vars(point_format) | {
        "columns": [Column(name, 0, 50) for name in point_format.columns]
    }
    info = DetectorInfo("test", dict(enumerate(classes)), [], "z is the middle", **described)
    onnx.helper.set_model_props(model, {KEY: info.to_json()})
    if path:
        onnx.save(model, path)
    return model


def command(words):
    return main(words.split())


def turned(x, y, z, yaw):
    pose = np.eye(4)
    pose[:2, :2] = [np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]
    pose[:3, 3] = x, y, z
    return pose


POSTS = np.random.default_rng(0).uniform([10, -20, 0], [40, 20, 2], (12, 3))
"""Points of a world that stands still."""
LIDAR_MOUNT = (1, 0.2, 1.8, -0.5)
CAMERA_MOUNT = np.array([[0, 0, 1, 2], [-1, 0, 0, 0], [0, -1, 0, 1.5], [0, 0, 0, 1.0]])
INTRINSICS = np.array([[40, 0, 32], [0, 40, 24], [0, 0, 1.0]])


def vehicle_at(seconds):
    """x, y, z and yaw. The yaw passes pi, where a quaternion may change its sign."""
    return 8 * seconds, -seconds, 0, 3 + seconds / 2


def lidar_at(seconds):
    return turned(*vehicle_at(seconds)) @ turned(*LIDAR_MOUNT)


def posts_at(seconds):
    """As the lidar sees them."""
    pose = lidar_at(seconds)
    return (POSTS - pose[:3, 3]) @ pose[:3, :3]
