"""Lowered files on real grids, where a cell's number is more than float32 can hold."""

import functools

import numpy as np
import pytest
from onnx import numpy_helper

import onnx_bev
from onnx_bev._opdef.cases import Case
from tests.benchmarks import workloads
from tests.support import OPS, assert_same, example, model_of, parse, run_in_openvino, stock

rng = np.random.default_rng(0)
STRIDED = {"kernel_shape": [3, 3, 3], "strides": [2, 2, 2], "pads": [1, 1, 1]}


def node(name, inputs, **attrs):
    return model_of(OPS[name], Case("real", inputs, attrs), dynamic=True), inputs


def sites(grid, batch):
    """Clumps, so that sites have neighbours, all over the grid and in its far corner."""
    limits = np.array([batch, *grid])
    centres = np.vstack([rng.integers(limits, size=(300, 4)), limits - 1])
    cells = centres.repeat(10, axis=0) + rng.integers(-1, 2, (3010, 4)) * [0, 1, 1, 1]
    return rng.permutation(np.unique(cells.clip(0, limits - 1), axis=0)).astype("i4")


def neighbors(grid, batch, **attrs):
    return node("SparseNeighbors", {"indices": sites(grid, batch)}, spatial_shape=grid, **attrs)


def long_axis():
    indices = np.zeros((2000, 3), "i4")
    indices[:, 2] = 2**26 + rng.permutation(6000)[:2000]
    attrs = {"spatial_shape": [1, 2**27], "kernel_shape": [1, 3], "strides": [1, 3]}
    return node("SparseNeighbors", {"indices": indices}, **attrs)


def second():
    """Voxels of 5 cm on KITTI's range, a submanifold layer, and a strided one."""
    model = parse(
        """g (float[N, 4] points) => (y, out_sites)
        <float[3] size = {0.05, 0.05, 0.1}, float[6] range = {0, -40, -3, 70.4, 40, 1},
         int64[1] zero = {0}, int64[1] one = {1}, int64[4] batch_column = {0, 1, 0, 0}> {
            voxels, cells, counts, found = onnx_bev.Voxelization
                <max_points = 5, max_voxels = 40000> (points, size, range)
            wide = Cast <to = 7> (found)
            end = Reshape(wide, one)
            real_voxels = Slice(voxels, zero, end)
            real_cells = Slice(cells, zero, end)
            features = ReduceSum <keepdims = 0> (real_voxels, one)
            sites = Pad(real_cells, batch_column)
            near, same = onnx_bev.SparseNeighbors
                <spatial_shape = [41, 1600, 1408], kernel_shape = [3, 3, 3], submanifold = 1> (sites)
            x = onnx_bev.SparseConv(features, near, first)
            below, out_sites = onnx_bev.SparseNeighbors <spatial_shape = [41, 1600, 1408],
                kernel_shape = [3, 3, 3], strides = [2, 2, 2], pads = [1, 1, 1]> (same)
            y = onnx_bev.SparseConv(x, below, second)
        }"""
    )
    model.opset_import[1].version = 2
    for name, shape in (("first", (16, 3, 3, 3, 4)), ("second", (32, 3, 3, 3, 16))):
        model.graph.initializer.append(numpy_helper.from_array(rng.random(shape, "f4"), name))
    # In the middle of their cells, since OpenVINO may round a point on an edge the other way.
    cells = sites([40, 1600, 1408], 1)[:, :0:-1]
    xyz = (cells + 0.5) * [0.05, 0.05, 0.1] + [0, -40, -3]
    return model, {"points": np.column_stack([xyz, rng.random(len(xyz))]).astype("f4")}


def pooling():
    """BEVDet-Occ's grid, for 32 frames, so that there are more than 2^24 cells."""
    grid, count = {"b": 32, "d": 16, "h": 200, "w": 200, "c": 1}, 20_000
    inputs = {
        "depth": rng.random((1, 6, 88, 16, 44), "f4"),
        "feat": rng.random((1, 6, 16, 44, 1), "f4"),
        "ranks_depth": rng.choice(6 * 88 * 16 * 44, count, replace=False).astype("i4"),
        "ranks_feat": rng.integers(6 * 16 * 44, size=count, dtype="i4"),
        "ranks_bev": 32 * 16 * 200 * 200 - 1 - rng.integers(3000, size=count, dtype="i4"),
    }
    return node("BEVPoolV3", inputs, **grid)


def balls():
    points = rng.integers(-400, 400, (20_000, 3)).astype("f4") / 16  # so distances are exact
    inputs = workloads.ball_inputs(points, points[::40], items=2)
    return node("StackBallQuery", inputs, max_radius=4.8, sample_num=32)


def nearest():
    points = rng.uniform(-25, 25, (5000, 3)).astype("f4")  # no ties, which OpenVINO breaks its way
    return node("StackKnn", workloads.ball_inputs(points, points[::5] + 1, items=2), k=3)


def voxels_near_centres():
    """Voxel R-CNN's finest level, in the second frame of two."""
    cells = np.unique(sites([21, 800, 704], 1) + np.int32([1, 0, 0, 0]), axis=0)
    table = np.full((2, 21, 800, 704), -1, "i4")
    table[tuple(cells.T)] = np.arange(len(cells))
    xyz = cells[:, :0:-1].astype("f4")
    inputs = {"xyz": xyz, "center_xyz": xyz + np.float32(0.25), "center_coords": cells}
    attrs = {"max_range": [4, 4, 4], "max_radius": 2.0, "sample_num": 16}
    return node("VoxelQuery", inputs | {"point_indices": table}, **attrs)


def heatmap():
    inputs = {
        "mask": np.ones(500, "u1"),
        "cur_class_id": rng.integers(1, 4, 500, dtype="i4"),
        "center_int": rng.integers(180, size=(2, 500), dtype="i4"),
        "radius": rng.integers(2, 9, 500, dtype="i4"),
    }
    attrs = {"num_classes": 3, "feature_map_size_x": 180, "feature_map_size_y": 180}
    return node("DrawGaussianToHeatmap", inputs, **attrs)


def targets():
    attrs = example("Gaussian")[1].attrs | {"num_max_objs": 500}
    for axis in "xy":
        attrs |= {f"voxel_size_{axis}": 2**-6, f"pc_range_{axis}": -64.0}
        attrs[f"feature_map_size_{axis}"] = 8192
    return node("Gaussian", {"gt_boxes": workloads.boxes(500).T.copy()}, **attrs)


WORK = {
    "SECOND": second,
    "CenterPoint's grid, 8 frames": lambda: neighbors([41, 1440, 1440], 8, **STRIDED),
    "an axis of 2^27 cells": long_axis,
    "pooling": pooling,
    "ball query": balls,
    "nearest neighbours": nearest,
    "voxel query": voxels_near_centres,
    "heatmap": heatmap,
    "targets": targets,
    "attention": lambda: node("MultiScaleDeformableAttn", workloads.attention(batch=1)),
}


@functools.cache
def prepared(name):
    model, feed = WORK[name]()
    return onnx_bev.lower(model), feed, onnx_bev.InferenceSession(model).run(None, feed)


@pytest.mark.parametrize("runtime", ["onnxruntime", "OpenVINO"])
@pytest.mark.parametrize("name", WORK)
@pytest.mark.slow
def test_gives_the_kernels_results(name, runtime):
    lowered, feed, expected = prepared(name)
    assert all(array.any() for array in expected)
    if runtime == "OpenVINO":
        assert_same(run_in_openvino(lowered, feed), expected)
    else:
        assert_same(stock(lowered, threads=2).run(None, feed), expected)
