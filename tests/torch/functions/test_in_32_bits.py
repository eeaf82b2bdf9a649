"""The functions that export as several nodes give PyTorch's results in OpenVINO, once lowered."""

import numpy as np
import onnx
import pytest
import torch

import onnx_bev
import onnx_bev.torch as bev
from onnx_bev.torch._functions.scatter import earlier_in_group
from tests.ops.test_voxelization import HALF_VOXELS, column_of_points
from tests.support import around_edges, assert_same, run_in_openvino, stock

SIZE, RANGE = [0.16, 0.05, 0.1], [-39.68, 0, -3, 39.68, 20, 1]


def lowered(function, examples, folder):
    bev.export(function, examples, folder / "m.onnx", dynamo=False)
    return onnx_bev.lower(folder / "m.onnx")


def agrees_in_openvino(function, examples, inputs, folder):
    feed = dict(enumerate(tensor.numpy() for tensor in inputs))
    assert_same(run_in_openvino(lowered(function, examples, folder), feed), function(*inputs))


def points_on_edges():
    axes = [around_edges(least, size, 400) for least, size in zip(RANGE, SIZE, strict=False)]
    return torch.from_numpy(np.stack([axes[0], axes[1], np.tile(axes[2][:200], 10)], 1))


def dynamic_cells(points):
    return [bev.voxelization(points, SIZE, RANGE, -1)]


def spconvs_voxels(points):
    return bev.spconv.utils.PointToVoxel(SIZE, RANGE, 3, 2000, 2).generate_voxel_with_id(points)


@pytest.mark.parametrize("function", [dynamic_cells, spconvs_voxels])
def test_points_on_the_edges_of_cells(function, tmp_path):
    examples = [(torch.rand(count, 3),) for count in (5, 9)]
    agrees_in_openvino(function, examples, [points_on_edges()], tmp_path)


def test_numbering_groups_makes_no_key_above_2_to_the_31(tmp_path):
    examples = [(torch.randint(4, (count,)),) for count in (5, 9)]
    model = lowered(earlier_in_group, examples, tmp_path)
    groups = np.arange(70_000) % 60_000
    (result,) = stock(model, 1).run(None, {"groups": groups})
    assert result.tolist() == [0] * 60_000 + [1] * 10_000

    del model.graph.output[:]  # OpenVINO's Unique is slow, so look at every value in onnxruntime
    names = [name for node in model.graph.node for name in node.output if name]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    integers = [x for x in stock(model, 1).run(None, {"groups": groups}) if x.dtype.kind == "i"]
    assert max(x.max() for x in integers if x.size > 1) < 2**31


def test_adding_sparse_tensors_of_many_frames(tmp_path):
    def add(features, first, second):
        terms = (
            bev.spconv.SparseConvTensor(features, cells, [41, 1600, 1408], 99)
            for cells in (first, second)
        )
        total = bev.spconv.functional.sparse_add(*terms)
        return total.features, total.indices

    def example(*frames):
        cells = torch.tensor([[frame, 40, 1599, 7] for frame in frames]).int()
        return torch.rand(len(frames), 2), cells, (cells - torch.tensor([1, 0, 0, 0])).int()

    agrees_in_openvino(add, [example(1, 2), example(1, 3, 4)], example(98, 24, 23, 50), tmp_path)


@pytest.mark.parametrize("as_given", [list, torch.tensor])
@pytest.mark.parametrize(("voxels", "cells"), HALF_VOXELS)
def test_half_a_voxel_is_rounded_up(voxels, cells, as_given):
    points, bounds = torch.from_numpy(column_of_points()), [0, 0, -1, 1, 1, 2 * voxels - 1]
    grid = as_given([1, 1, 2]), as_given(bounds)
    levels = list(range(cells))
    assert bev.voxelization(points, *grid)[1][:, 0].tolist() == levels
    assert bev.voxelization(points, *grid, -1)[:, 0].tolist() == levels + [-1] * (6 - cells)
    generator = bev.spconv.utils.PointToVoxel([1, 1, 2], bounds, 3, 9, 2)
    assert generator.grid_size == [cells, 1, 1]
    assert generator.generate_voxel_with_id(points)[3].tolist() == levels + [-1] * (6 - cells)


@pytest.mark.parametrize("dynamo", [False, True])
def test_half_a_voxel_of_a_fed_range_is_rounded_up(dynamo, tmp_path):
    points = torch.from_numpy(column_of_points())
    examples = [(points, torch.tensor([0.0, 0, -1, 1, 1, top])) for top in (1, 7)]
    path = tmp_path / "m.onnx"
    bev.export(lambda x, r: bev.voxelization(x, [1, 1, 2], r)[1], examples, path, dynamo=dynamo)
    feed = {"x": points.numpy(), "r": np.float32([0, 0, -1, 1, 1, 4])}
    assert onnx_bev.InferenceSession(path).run(None, feed)[0][:, 0].tolist() == [0, 1, 2]
