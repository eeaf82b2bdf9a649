"""Inputs of real sizes: the recorded rig and sweeps in ../shared/data where present, else generated ones."""

import functools
import json

import numpy as np

from onnx_bev import functional, geometry, streets
from onnx_bev.frames._readers.bins import read_bin
from tests.support import SHARED

REAL = (SHARED / "data").is_dir()
rng = np.random.default_rng(0)
_street = functools.cache(lambda: streets.generate(1))
_POOLING = {
    "BEVDet": (
        (16, 44),
        np.arange(1, 60),
        64,
        geometry.Grid((-51.2, 51.2, 0.8), (-51.2, 51.2, 0.8), (-5, 3, 8)),
    ),
    "BEVFusion": (
        (32, 88),
        np.arange(1, 60, 0.5),
        80,
        geometry.Grid((-54, 54, 0.3), (-54, 54, 0.3), (-10, 10, 20)),
    ),
}


def rig():
    """The calibration arguments of `camera_ranks`."""
    if not REAL:
        return {"cam2img": _street().cam2img, "cam2ego": _street().cam2lidar, "scale": 2}
    cameras = json.loads((SHARED / "data/nuscenes/scene.json").read_bytes())["cameras"]
    return {key: [camera[key] for camera in cameras] for key in ("cam2img", "cam2ego")} | {
        "scale": 0.44,
        "crop": (0, 140),
    }


def pooling(size, batch=1, by_cell=False):
    """(inputs, attributes) of BEVPoolV3, with ranks in frustum order or sorted by cell."""
    pixels, depths, c, grid = _POOLING[size]
    calibration = rig()
    calibration |= {key: [calibration[key]] * batch for key in ("cam2img", "cam2ego")}
    ranks = geometry.camera_ranks(
        **calibration,
        input_size=(256, 704),
        feature_size=pixels,
        depths=depths,
        grid=grid,
        edge="floor",
    )
    order = np.argsort(ranks.ranks_bev, kind="stable") if by_cell else slice(None)
    inputs = {
        "depth": rng.random((batch, 6, len(depths), *pixels), "f4"),
        "feat": rng.standard_normal((batch, 6, *pixels, c), "f4"),
        **{name: values[order] for name, values in ranks._asdict().items()},
    }
    return inputs, dict(zip("bdhwc", (batch, *grid.shape, c), strict=True))


@functools.cache
def sweep(name):
    """`[N, 4]` for KITTI and `[N, 5]` for nuScenes."""
    file, count, columns = {
        "KITTI": ("kitti/000008.bin", 17238, 4),
        "nuScenes": ("nuscenes/lidar.pcd.bin", 34688, 5),
    }[name]
    if REAL:
        return read_bin(SHARED / "data" / file).reshape(-1, columns)
    points = _street().points[np.linspace(0, len(_street().points) - 1, count).astype(int)]
    return np.hstack(
        [points + rng.normal(0, 0.02, points.shape), rng.random((count, columns - 3))]
    ).astype("f4")


def tiled(rows, times, step=250):
    """Copies of a scene side by side, as one scene."""
    shifts = np.zeros((times, 1, rows.shape[1]), "f4")
    shifts[:, 0, 0], shifts[:, 0, 1] = np.arange(times) % 3 * step, np.arange(times) // 3 * step
    return (rows + shifts).reshape(-1, rows.shape[1])


def ball_inputs(points, centres, items=1):
    counts = (np.full(items, len(rows) // items, "i4") for rows in (points, centres))
    arrays = (np.ascontiguousarray(points.T), np.ascontiguousarray(centres), *counts)
    return dict(
        zip(("xyz", "center_xyz", "xyz_batch_cnt", "center_xyz_batch_cnt"), arrays, strict=True)
    )


def keypoints(name):
    """A sweep's coordinates and its furthest-point centres."""
    points = np.ascontiguousarray(sweep(name)[:, :3])
    return points, points[
        functional.furthest_point_sample(points[None], {"KITTI": 2048, "nuScenes": 4096}[name])[0]
    ]


def _sparse_stages(points):
    """The centres of the sites in each of the four stages of SECOND's backbone."""
    size, bounds = np.float32([0.05, 0.05, 0.1]), np.float32([0, -40, -3, 70.4, 40, 1])
    _, cells, _ = functional.voxelization(points, size, bounds, 1, 40000)
    sites, grid = np.pad(cells, [(0, 0), (1, 0)]), np.array([41, 1600, 1408])
    for stage in range(4):
        yield ((sites[:, :0:-1] + 0.5) * size * 2**stage + bounds[:3]).astype("f4")
        window = {"kernel_shape": [3] * 3, "strides": [2] * 3, "pads": [1] * 3}
        _, sites = functional.sparse_neighbors(sites, spatial_shape=grid, **window)
        grid = (grid + 1) // 2


def pv_rcnn_queries():
    """(points, centres, radius, samples) for each of PV-RCNN's ball queries on the KITTI sweep."""
    points, keys = keypoints("KITTI")
    balls = [
        ((0.4, 16), (0.8, 16)),
        ((0.4, 16), (0.8, 16)),
        ((0.8, 16), (1.2, 32)),
        ((1.2, 16), (2.4, 32)),
        ((2.4, 16), (4.8, 32)),
    ]
    for source, pair in zip([points, *_sparse_stages(points)], balls, strict=True):
        for radius, samples in pair:
            yield source, keys, radius, samples
    # A grid of 6 x 6 x 6 centres in each of 100 car-sized proposals.
    grid = (np.indices((6, 6, 6)).reshape(3, -1).T - 2.5) / 6 * [3.9, 1.6, 1.56]
    centres = (keys[rng.integers(len(keys), size=100), None] + grid).reshape(-1, 3).astype("f4")
    for radius in (0.8, 1.6):
        yield keys, centres, radius, 16


def boxes(count):
    """`[count, 9]` car- and pedestrian-sized boxes on a CenterPoint map."""
    low, high = [-50, -50, -2, 0.5, 0.5, 1, -3, -5, -5], [50, 50, 1, 8, 3, 3, 3, 5, 5]
    return rng.uniform(low, high, (count, 9)).astype("f4")


def detections(count):
    """Boxes as a detector proposes them: about ten near each object."""
    near = boxes(count // 10)[rng.integers(count // 10, size=count), :7]
    return (near + rng.normal(0, [0.4, 0.4, 0.1, 0.08, 0.08, 0.1, 0.15], near.shape)).astype("f4")


def _labelled_boxes():
    if not REAL:
        return _street().boxes
    scene = json.loads((SHARED / "data/nuscenes/scene.json").read_bytes())
    return np.float32([item["box"] for item in scene["boxes"]])


def proposals(count):
    """Boxes near the labelled ones of the nuScenes frame, as a detector would propose them."""
    near = rng.choice(_labelled_boxes(), count)
    return (near + rng.normal(0, [0.3, 0.3, 0.1, 0.05, 0.05, 0.1, 0.15], near.shape)).astype("f4")


def attention(batch=6):
    """BEVFormer-tiny's spatial cross-attention: a 15 x 25 map, and samples scattered around each query's point."""
    centres = rng.random((batch, 2500, 1, 1, 1, 2), "f4")
    return {
        "value": rng.standard_normal((batch, 375, 8, 32), "f4"),
        "value_spatial_shapes": np.array([[15, 25]], "i4"),
        "value_level_start_index": np.array([0], "i4"),
        "sampling_locations": centres
        + rng.standard_normal((batch, 2500, 8, 1, 8, 2), "f4") * np.float32(0.1),
        "attention_weights": rng.random((batch, 2500, 8, 1, 8), "f4") / 4,
    }


VOXEL_GRIDS = {  # voxel size, range, points in a voxel, voxels
    ("KITTI", "pillars"): ((0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1), 32, 40000),
    ("nuScenes", "pillars"): ((0.2, 0.2, 8), (-51.2, -51.2, -5, 51.2, 51.2, 3), 20, 40000),
    ("KITTI", "0.1 m voxels"): ((0.1, 0.1, 0.1), (0, -40, -3, 70.4, 40, 1), 5, 40000),
    ("nuScenes", "0.1 m voxels"): ((0.1, 0.1, 0.1), (-51.2, -51.2, -5, 51.2, 51.2, 3), 10, 40000),
}
