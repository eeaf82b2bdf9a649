"""Whole sparse backbones, tables included, against spconv and against the machine's limit."""

import functools
import io

import numpy as np
import spconv.pytorch as real_spconv
import threadpoolctl
import torch

import onnx_bev
from models import exporting, voxel_centerpoint
from onnx_bev import functional
from onnx_bev.torch import spconv
from tests.benchmarks import workloads
from tests.benchmarks.harness import Row, runner
from tests.support import SHARED, assert_same, options, stock

_GEMM_SIZE = 2048


def second_backbone(columns, library):
    """SECOND's 12 layers, as OpenPCDet has them."""
    layer = functools.partial(voxel_centerpoint.sparse_layer, library)

    def submanifold(inputs, channels, key):
        return layer(library.SubMConv3d(inputs, channels, 3, bias=False, indice_key=key))

    layers = [submanifold(columns, 16, "1"), submanifold(16, 16, "1")]
    for key, inputs, channels, padding in (
        ("2", 16, 32, 1),
        ("3", 32, 64, 1),
        ("4", 64, 64, (0, 1, 1)),
    ):
        layers.append(layer(library.SparseConv3d(inputs, channels, 3, 2, padding, bias=False)))
        layers += [submanifold(channels, channels, key) for _ in range(2)]
    layers.append(layer(library.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), bias=False)))
    return library.SparseSequential(*layers)


class Backbone(torch.nn.Module):
    def __init__(self, make, library, grid):
        super().__init__()
        self.layers, self.library, self.grid = make(4, library), library, grid

    def forward(self, features, indices):
        out = self.layers(self.library.SparseConvTensor(features, indices, self.grid, 10))
        return out.features, out.indices


def voxels(name, frames=1):
    """A feed of `frames` copies of a frame's voxels, and their grid."""
    if name == "SECOND":
        grid, size, bounds = (41, 1600, 1408), [0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1]
        cells = functional.voxelization(workloads.sweep("KITTI"), size, bounds, 5, 40000)[1]
    elif workloads.REAL:
        grid, cells = voxel_centerpoint.GRID, np.load(SHARED / "data/nuscenes/voxels_zyx.npy")
    else:
        grid, size, bounds = voxel_centerpoint.GRID, [0.075, 0.075, 0.2], [-54, -54, -5, 54, 54, 3]
        cells = functional.voxelization(workloads.sweep("nuScenes"), size, bounds, 5, 160000)[1]
    indices = np.concatenate([np.insert(cells, 0, frame, axis=1) for frame in range(frames)])
    features = workloads.rng.random((len(indices), 4), "f4")
    return {"features": features, "indices": indices.astype("i4")}, grid


def networks(name, grid):
    """Ours as an exported file, and spconv's with the same weights."""
    make = second_backbone if name == "SECOND" else voxel_centerpoint.sparse_backbone
    mine, theirs = (
        exporting.randomised(Backbone(make, spconv, grid)),
        Backbone(make, real_spconv, grid),
    )
    theirs.load_state_dict(mine.state_dict())
    file, names = io.BytesIO(), ["features", "indices"]
    example = torch.ones(2, 4), torch.tensor([[0, 1, 1, 1], [0, 9, 9, 9]], dtype=torch.int32)
    axes = {name: {0: "N"} for name in names}
    torch.onnx.export(mine, example, file, dynamo=False, input_names=names, dynamic_axes=axes)
    return file.getvalue(), mine, theirs.eval().requires_grad_(False)


def on_one_thread(function, *args):
    def call():
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return function(*args)
        finally:
            torch.set_num_threads(threads)

    return call


def same_sites(mine, theirs):
    def in_order(features, indices):
        order = np.lexsort(np.asarray(indices).T)
        return [np.asarray(features)[order], np.asarray(indices)[order]]

    assert_same(in_order(*mine), in_order(*theirs))


def useful_flops(network, feed):
    """Two for each weight of each pair that exists."""
    counts, conv = [], spconv.conv

    def counting(features, neighbors, weight, bias, original=conv.sparse_conv):
        counts.append(2 * int((neighbors >= 0).sum()) * weight.shape[0] * weight.shape[-1])
        return original(features, neighbors, weight, bias)

    original, conv.sparse_conv = conv.sparse_conv, counting
    network(*map(torch.from_numpy, feed.values()))
    conv.sparse_conv = original
    return sum(counts)


def dense_gemm(flops):
    """Square products of that many operations, by PyTorch's BLAS and by NumPy's."""
    steps = round(flops / (2 * _GEMM_SIZE**3)) or 1
    rows = round(flops / steps / (2 * _GEMM_SIZE**2))
    a, b = torch.rand(rows, _GEMM_SIZE), torch.rand(_GEMM_SIZE, _GEMM_SIZE)
    out = a @ b

    def with_numpy():
        with threadpoolctl.threadpool_limits(1):
            for _ in range(steps):
                np.matmul(a.numpy(), b.numpy(), out=out.numpy())

    with_torch = on_one_thread(lambda: [torch.mm(a, b, out=out) for _ in range(steps)])
    return {"dense GEMM, NumPy": with_numpy, "dense GEMM, PyTorch": with_torch}


def sparse_backbones():
    for name in ("SECOND", "CenterPoint"):
        feed, grid = voxels(name)
        file, mine, theirs = networks(name, grid)
        session = onnx_bev.InferenceSession(file, options(1))
        one_thread = runner(session, feed)
        peer = on_one_thread(theirs, *map(torch.from_numpy, feed.values()))
        yield Row(f"{name}'s backbone, one thread", one_thread, {"spconv": peer}, 2, same_sites)

    flops = useful_flops(mine, feed)
    yield Row(f"The same, {flops / 1e9:.0f} GFLOP", one_thread, dense_gemm(flops), 1 / 1.5)
    two_threads = runner(onnx_bev.InferenceSession(file, options(2)), feed)
    yield Row("The same, two threads", two_threads, {"one thread": one_thread}, 1.3, same_sites)
    lowered = runner(stock(onnx_bev.lower(file), threads=1), feed)
    yield Row(
        "The same, lowered, one thread", lowered, {"our kernels": one_thread}, 1 / 5, same_sites
    )
    small, large = (
        runner(onnx_bev.InferenceSession(file, options(1)), voxels(name, frames)[0])
        for frames in (1, 10)
    )
    yield Row("The same, ten times the sites", large, {"the real size": small}, 1 / 15)


GROUPS = (sparse_backbones,)
