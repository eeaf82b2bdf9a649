"""Voxel R-CNN's and PV-RCNN++'s searches: inputs of their sizes, and their plain PyTorch forms."""

import numpy as np
import torch

import onnx_bev
from tests.benchmarks import workloads
from tests.benchmarks.harness import Row, model, ours, runner
from tests.support import assert_same, stock


def rows(title, name, inputs, attrs, plain, check=assert_same):
    """The kernel against its own lowering, and against `plain(*inputs, **attrs)` in PyTorch."""
    mine = ours(name, inputs, attrs)
    lowered = stock(onnx_bev.lower(model(name, inputs, attrs)), threads=0)
    tensors = [torch.from_numpy(array) for array in inputs.values()]
    for peer, call in (
        ("its lowering", runner(lowered, inputs)),
        ("PyTorch", lambda: plain(*tensors, **attrs)),
    ):
        yield Row(f"{title}, against {peer}", mine, {peer: call}, 3, check)


def ten_times(title, name, inputs, attrs, larger):
    """The kernel on `larger`, a scene ten times the size of `inputs`."""
    usual = {"real size": ours(name, inputs, attrs)}
    return Row(f"Ten times: {title}", ours(name, larger, attrs), usual, 1 / 15)


def ten_scenes(inputs):
    """Ten copies side by side, as one frame, of the inputs of VectorPool or StackLocalKnn."""
    larger = workloads.ball_inputs(
        workloads.tiled(inputs["xyz"].T, 10), workloads.tiled(inputs["center_xyz"], 10)
    )
    if "features" in inputs:
        return larger | {"features": np.tile(inputs["features"], (10, 1))}
    queries = workloads.tiled(inputs["query_xyz"].reshape(-1, 3), 10)
    return larger | {"query_xyz": queries.reshape(-1, *inputs["query_xyz"].shape[1:])}


def ten_frames(inputs):
    """A batch of ten copies of VoxelQuery's inputs, each with its own rows."""
    larger = {name: np.concatenate([array] * 10) for name, array in inputs.items()}
    larger["center_coords"][:, 0] = np.arange(10).repeat(len(inputs["center_xyz"]))
    for frame, table in enumerate(larger["point_indices"]):
        table[table >= 0] += frame * len(inputs["xyz"])
    return larger


def roi_grid_points(points, rois=100):
    """6 x 6 x 6 centres in each of some car-sized boxes, which stand where there are points."""
    steps = (np.indices((6, 6, 6)).reshape(3, -1).T + 0.5) / 6 - 0.5
    middles = points[workloads.rng.integers(len(points), size=rois)]
    return (middles[:, None] + steps * [3.9, 1.6, 1.56]).reshape(-1, 3).astype("f4")


def voxel_query_inputs(stride):
    """One level of Voxel R-CNN's backbone on KITTI."""
    points = workloads.sweep("KITTI")[:, :3]
    least, size = np.array([0, -40, -3]), np.array([0.05, 0.05, 0.1]) * stride
    shape = np.array([1408 // stride, 1600 // stride, {2: 21, 4: 11, 8: 5}[stride]])
    # A regular sparse layer spreads each voxel to its neighbours.
    spread = points[:, None] + (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * size / 2
    cells = np.unique(((spread.reshape(-1, 3) - least) // size).astype(int), axis=0)
    cells = cells[((cells >= 0) & (cells < shape)).all(1)]
    table = np.full((1, *shape[::-1]), -1, "i4")
    table[(0, *cells.T[::-1])] = np.arange(len(cells))
    centres = roi_grid_points(points)
    coords = np.pad(((centres - least) // size)[:, ::-1], [(0, 0), (1, 0)])
    return {
        "xyz": ((cells + 0.5) * size + least).astype("f4"),
        "center_xyz": centres,
        "center_coords": coords.astype("i4"),
        "point_indices": table,
    }


def squared(offsets):
    dx, dy, dz = offsets.unbind(-1)
    return (dx * dx + dy * dy) + dz * dz


def plain_voxel_query(xyz, centres, coords, table, *, max_range, max_radius, sample_num):
    steps = torch.cartesian_prod(*(torch.arange(-n, n + 1, dtype=torch.int32) for n in max_range))
    shape, limit = torch.tensor(table.shape[1:]).int(), torch.tensor(max_radius).square()
    parts = []
    for centre, coord in zip(centres.split(1024), coords.split(1024), strict=True):
        cells = coord[:, None, 1:] + steps
        on_grid = ((cells >= 0) & (cells < shape)).all(2)
        found = table[(coord[:, :1], *(cells * on_grid[:, :, None]).unbind(2))]
        hit = on_grid & (found >= 0) & (squared(xyz[found] - centre[:, None]) <= limit)
        rank = hit.cumsum(1) * hit
        idx = torch.full((len(centre), sample_num + 2), -1, dtype=torch.int32)
        idx = idx.scatter(1, rank.clamp(max=sample_num + 1), found)[:, 1:-1]
        idx[:, 1:] = torch.where(idx < 0, idx[:, :1].clamp(min=0), idx)[:, 1:]
        parts.append(idx)
    return [torch.cat(parts)]


def sector_inputs(times=1, sectors=6):
    """PV-RCNN++ samples each sector of a sweep in proportion to its points."""
    points = workloads.sweep("nuScenes")[:, :3]
    turns = np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi) + 0.5
    numbers = (turns * sectors).astype(int) % sectors
    parts = [workloads.tiled(points[numbers == number], times) for number in range(sectors)]
    counts = np.array([len(part) for part in parts])
    return {
        "xyz": np.vstack(parts).T.copy(),
        "xyz_batch_cnt": counts,
        "sample_batch_cnt": -(-counts * 4096 // len(points)),
    }


def plain_sampling(xyz, counts, samples):
    index, first = [], 0
    for points, wanted in zip(xyz.split(counts.tolist(), 1), samples.tolist(), strict=True):
        nearest, taken = torch.full(points.shape[1:], 1e10), 0
        for _ in range(wanted):
            index.append(first + taken)
            nearest = torch.minimum(nearest, squared((points - points[:, taken, None]).T))
            taken = int(nearest.argmax())
        first += points.shape[1]
    return [torch.tensor(index, dtype=torch.int32)]


def vector_pool_inputs():
    """PV-RCNN++'s RoI head: 21,600 centres over 4,096 keypoints of 30 channels."""
    _, keypoints = workloads.keypoints("nuScenes")
    features = workloads.rng.standard_normal((len(keypoints), 30), "f4")
    return workloads.ball_inputs(keypoints, roi_grid_points(keypoints)) | {"features": features}


def in_cube(xyz, centres, radius):
    """`[centres, points]`. The plain forms below take one frame, and cubes."""
    x, y, z = ((xyz[axis] - centres[:, axis, None]).abs() <= radius for axis in range(3))
    return x & y & z


def plain_vector_pool(xyz, centres, _, __, features, *, grid, max_distance, first):
    radius, cells = torch.tensor(max_distance), int(np.prod(grid))
    pairs = [in_cube(xyz, part, radius).nonzero() for part in centres.split(256)]
    rows = torch.cat([part[:, 0] + 256 * number for number, part in enumerate(pairs)])
    points = torch.cat(pairs)[:, 1]
    offsets = xyz.T[points] - centres[rows]
    x, y, z = ((offsets + radius) / (2 * radius / torch.tensor(grid))).long().T
    keys = rows * cells + ((x * grid[1] + y) * grid[2] + z).clamp(max=cells - 1)
    if first:
        places = torch.arange(len(keys))
        firsts = torch.full([len(centres) * cells], len(keys))
        kept = firsts.scatter_reduce_(0, keys, places, "amin")[keys] == places
        keys, points, offsets = keys[kept], points[kept], offsets[kept]
    counts = torch.bincount(keys, minlength=len(centres) * cells)
    means = [
        torch.zeros(len(counts), values.shape[1]).index_add_(0, keys, values / counts[keys, None])
        for values in (features[points], offsets)
    ]
    return [result.unflatten(0, (-1, cells)) for result in (*means, counts.int())]


def local_knn_inputs(voxel, radius):
    """PV-RCNN++'s keypoints, each with 27 queries, over a sweep's points or its voxels' middles."""
    points, keypoints = workloads.keypoints("nuScenes")
    if voxel:
        points = ((np.unique(points // voxel, axis=0) + 0.5) * voxel).astype("f4")
    steps = (np.indices((3, 3, 3)).reshape(3, -1).T - 1) * radius / 3
    queries = (keypoints[:, None] + steps).astype("f4")
    return workloads.ball_inputs(points, keypoints) | {"query_xyz": queries}


def plain_local_knn(xyz, centres, _, __, queries, *, k, max_distance, max_candidates):
    """Its ties may fall either way."""
    results = []
    for centre, query in zip(centres.split(64), queries.split(64), strict=True):
        rows, points = in_cube(xyz, centre, max_distance).nonzero().T
        counts = torch.bincount(rows, minlength=len(centre))
        table = torch.full((len(centre), max(k, counts.max())), -1)
        table[rows, torch.arange(len(rows)) - (counts.cumsum(0) - counts)[rows]] = points
        table = table[:, None, :max_candidates]
        distances = squared(xyz.T[table] - query[:, :, None]).masked_fill(table < 0, torch.inf)
        dist2, places = distances.topk(k, largest=False)
        results.append((table.expand_as(distances).gather(2, places), dist2))
    return [torch.cat(parts) for parts in zip(*results, strict=True)]
