"""Feeding a scene to the demo's models."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np
from PIL import Image

from onnx_bev._demo import detector, models
from onnx_bev._demo.scenes import network_cameras
from onnx_bev._opdef import Array
from onnx_bev._passes.check import check_model
from onnx_bev._runtime.session import InferenceSession
from onnx_bev.streets import Scene

_HEIGHT, _WIDTH, _STRIDE = 256, 704, 4
_DEPTHS = np.arange(2, 50, models.CELL)
_GROUND_BELOW = -1.2
"""Lower points count as ground, for a lidar on a car's roof."""


def _depth_weights(points: Array, projection: Array) -> Array:
    """Lidar in the place of a depth network.

    Returns `[bins, rows, columns]`, with 1 at the depths where a feature pixel sees a surface.
    """
    projected = projection[:, :3] @ points.T + projection[:, 3:]
    ahead = projected[2] > _DEPTHS[0]
    depth, heights = projected[2, ahead], points[ahead, 2]
    u, v = projected[:2, ahead] / depth

    weights = np.zeros((len(_DEPTHS), _HEIGHT // _STRIDE, _WIDTH // _STRIDE), np.float32)
    bins, margin = _DEPTHS[:, None], models.CELL / 2
    for column in range(_WIDTH // _STRIDE):
        hits = np.flatnonzero(abs(u - (column + 0.5) * _STRIDE) < _STRIDE * 0.6)
        if len(hits) < 2:
            continue
        hits = hits[np.argsort(v[hits])]
        nearest, furthest = _depths_down_a_column(v[hits], depth[hits], heights[hits])
        weights[:, :, column] = (bins > nearest - margin) & (bins < furthest + margin)
    return weights


def _depths_down_a_column(v: Array, depth: Array, heights: Array) -> tuple[Array, Array]:
    """Each feature pixel's range of depths, from the lidar points at image rows `v`, or NaN."""
    edges = np.arange(0, _HEIGHT + 1, _STRIDE)
    # On a plane, the inverse of the depth is linear between two beams.
    at_edges = 1 / np.interp(edges, v, 1 / depth, np.nan, np.nan)

    # A large step in depth, other than along the ground, is a gap between two surfaces.
    on_ground = np.maximum(heights[:-1], heights[1:]) < _GROUND_BELOW
    is_gap = ~on_ground & (abs(np.diff(depth)) > 1)
    edge_in_gap = np.append(is_gap, False)[np.searchsorted(v, edges) - 1]
    at_edges[edge_in_gap] = np.nan
    gaps_above_edge = np.interp(edges, v, np.append(0, is_gap.cumsum()))

    ends = np.stack([at_edges[:-1], at_edges[1:]])
    ends[:, np.diff(gaps_above_edge) > 0] = np.nan
    return ends.min(axis=0), ends.max(axis=0)


def _camera_feed(scene: Scene) -> dict[str, Array]:
    rows, columns = _HEIGHT // _STRIDE, _WIDTH // _STRIDE
    images, intrinsics, ranks = network_cameras(
        scene, (_HEIGHT, _WIDTH), (rows, columns), _DEPTHS, models.GRID
    )
    points = scene.points[np.isfinite(scene.points).all(axis=1)]
    projections = intrinsics @ np.linalg.inv(scene.cam2lidar)[:, :3]
    depths = [_depth_weights(points, projection) for projection in projections]
    colours = [image.resize((columns, rows), Image.Resampling.BOX) for image in images]
    return {"depth": np.stack(depths), "colours": np.array(colours, np.float32), **ranks._asdict()}


def _timed(session: InferenceSession, feed: dict[str, Array]) -> tuple[dict[str, Array], float]:
    """The outputs by name, and the milliseconds that a run takes."""
    times = []
    for _ in range(5):  # the first run compiles the kernels, or loads them from the cache
        start = time.perf_counter()
        outputs = session.run(None, feed)
        times.append(time.perf_counter() - start)
    names = [meta.name for meta in session.get_outputs()]
    return dict(zip(names, outputs, strict=True)), 1000 * float(np.median(times))


def run(scene: Scene, report: Callable[[str], None]) -> dict[str, Array]:
    """Return the outputs of all the models, by name."""
    camera_feed = _camera_feed(scene)
    cameras, points = f"{len(scene.images)} cameras", f"{len(scene.points):,} points"
    jobs = {
        "camera_bev": (camera_feed, f"{len(camera_feed['ranks_bev']):,} samples from {cameras}"),
        "lidar_neighbourhoods": (
            {"points": scene.points, "centres": scene.boxes[:, :3]},
            f"{len(scene.boxes)} centres in {points}",
        ),
        "centerpoint_targets": (
            {"boxes": scene.boxes, "labels": scene.labels},
            f"{len(scene.boxes)} boxes",
        ),
        "street_detector": (detector.feed(scene), f"{cameras} and {points}"),
    }
    results: dict[str, Array] = {}
    for name, model in (models.build() | {"street_detector": detector.model()}).items():
        feed, size = jobs[name]
        check_model(model)
        outputs, milliseconds = _timed(InferenceSession(model), feed)
        results |= outputs
        report(f"{name:22} valid; {size}; {milliseconds:.2f} ms a run")
    report(detector.verdict(scene, results["boxes"], results["labels"]))
    return results
