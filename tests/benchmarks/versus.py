"""Each operator against the fastest peers found."""

import functools

import numpy as np
import onnx
import torch

import onnx_bev
from onnx_bev._compute.context import Context
from onnx_bev._opdef.call import BoundCall
from tests.benchmarks import peers, workloads
from tests.benchmarks.harness import Row, model, ours, runner
from tests.support import OPS, assert_same, stock

RANKS = ("ranks_depth", "ranks_feat", "ranks_bev")
SIZES = ("BEVDet", "BEVFusion")


def same_elements(mine, theirs):
    assert_same(*([np.asarray(array).ravel() for array in results] for results in (mine, theirs)))


def pooling_constant():
    for size, target in zip(SIZES, (0.6, 2.5), strict=True):
        inputs, attrs = workloads.pooling(size)
        peer = {"embedding_bag": peers.embedding_bag(inputs, attrs)}
        yield Row(
            f"Pooling, constant ranks, {size}",
            ours("BEVPoolV3", inputs, attrs, RANKS),
            peer,
            target,
            same_elements,
        )
        call = BoundCall(
            OPS["BEVPoolV3"],
            attrs,
            "",
            ["depth", "feat"],
            {name: inputs[name] for name in RANKS},
            Context(),
            {"feat": inputs["feat"].shape},
        )
        kernel = functools.partial(call, [inputs["depth"], inputs["feat"]])
        yield Row(
            "The same, kernel alone", kernel, peer, 1.0 if size == "BEVDet" else None, same_elements
        )
        sources = [inputs["depth"], inputs["feat"], kernel()[0]]
        copies = [(np.ones_like(array), array) for array in sources]
        copy = {
            "one copy of inputs and output": lambda copies=copies: [
                np.copyto(*pair) for pair in copies
            ]
        }
        yield Row("The same, against memory speed", ours("BEVPoolV3", inputs, attrs, RANKS), copy)


def pooling_fed():
    for size in SIZES:
        for order in ("frustum order", "sorted"):
            inputs, attrs = workloads.pooling(size, by_cell=order == "sorted")
            # ScatterND loses sums on threads, so the comparison is with its result on one.
            right = peers.scatter_graph(inputs, attrs, "ScatterND", threads=1)()
            peer = {"ScatterND graph": peers.scatter_graph(inputs, attrs, "ScatterND")}
            check = lambda mine, _, right=right: same_elements(mine, right)  # noqa: E731
            yield Row(
                f"Pooling, ranks as inputs, {order}, {size}",
                ours("BEVPoolV3", inputs, attrs),
                peer,
                4,
                check,
            )


def pooling_without_depth():
    for size in SIZES:
        inputs, attrs = workloads.pooling(size)
        rows = {
            "feat": inputs["feat"].reshape(-1, attrs["c"])[inputs["ranks_feat"]],
            "ranks_bev": inputs["ranks_bev"],
        }
        peer = {"index_add_": peers.index_add(*rows.values(), attrs["h"] * attrs["w"])}
        yield Row(
            f"Pooling without depth, {size}", ours("BEVPoolV3", rows, attrs), peer, 1, same_elements
        )
        kernel = functools.partial(
            BoundCall(OPS["BEVPoolV3"], attrs, "", list(rows), {}, Context(), {}),
            list(rows.values()),
        )
        yield Row("The same, kernel alone", kernel, peer, check=same_elements)
        yield Row("The same, only a copy of `feat`", rows["feat"].copy, peer)


def pooling_gradient():
    for size in SIZES:
        inputs, attrs = workloads.pooling(size)
        inputs = {"grad_out": workloads.rng.standard_normal(list(attrs.values()), "f4"), **inputs}
        peer = {"autograd": peers.autograd(inputs)}
        yield Row(
            f"Pooling gradient, {size}", ours("BEVPoolV3Grad", inputs, {}), peer, 10, same_elements
        )


def _same_balls(mine, theirs):
    if theirs.dtype != object:
        return assert_same(mine, [theirs])
    # The tree measures in float64, so a point on a ball's very edge may differ.
    agreed = [
        sorted(set(row)) == found[: len(row)]
        for row, found in zip(mine[0].tolist(), theirs, strict=True)
    ]
    assert np.mean(agreed) > 0.998


def ball_query():
    for name in ("KITTI", "nuScenes"):
        points, centres = workloads.keypoints(name)
        for radius, samples, target in ((0.4, 16, 6), (0.8, 16, 6), (2.4, 32, 3), (4.8, 32, 3)):
            mine = ours(
                "StackBallQuery",
                workloads.ball_inputs(points, centres),
                {"max_radius": radius, "sample_num": samples},
            )
            others = {
                "compiled scan": functools.partial(peers.scan, points, centres, radius, samples),
                "cKDTree": functools.partial(peers.kd_tree, points, centres, radius),
            }
            yield Row(f"Ball query, {name}, {radius} m", mine, others, target, _same_balls)


def targets_model(count):
    """Gaussian and its heatmap for `count` boxes, and a feed."""
    graph = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18, "onnx_bev": 1]>
        targets (float[9, N] boxes, int32[N] ids) => (float[10, 128, 128] heatmap, float[10, {count}] encoded) {{
            centres, radius, mask, ind, encoded = onnx_bev.Gaussian <
                feature_map_stride = 1, gaussian_overlap = 0.1, min_radius = 2, num_max_objs = {count},
                voxel_size_x = 0.8, voxel_size_y = 0.8, pc_range_x = -51.2, pc_range_y = -51.2,
                feature_map_size_x = 128, feature_map_size_y = 128, norm_bbox = 1, flip_angle = 0> (boxes)
            heatmap = onnx_bev.DrawGaussianToHeatmap <num_classes = 10, feature_map_size_x = 128,
                feature_map_size_y = 128> (mask, ids, centres, radius)
        }}""")
    return graph, {
        "boxes": workloads.boxes(count).T.copy(),
        "ids": workloads.rng.integers(1, 11, count, "i4"),
    }


def gaussian():
    graph, feed = targets_model(500)
    loop = functools.partial(
        peers.box_loop, torch.tensor(feed["boxes"].T), (feed["ids"] - 1).tolist(), 128, 0.8, -51.2
    )
    mine = runner(onnx_bev.InferenceSession(graph), feed)
    yield Row(
        "Gaussian and heatmap, 500 boxes",
        mine,
        {"per-box loop": loop},
        100,
        lambda a, b: assert_same(a, [b[0], b[1].T]),
    )


def attention():
    inputs = workloads.attention()
    mine = ours(
        "MultiScaleDeformableAttn", inputs, {}, ["value_spatial_shapes", "value_level_start_index"]
    )
    yield Row(
        "Attention, BEVFormer-tiny",
        mine,
        {"grid_sample": peers.grid_sample(inputs)},
        5,
        assert_same,
    )


def voxelize(points, size, bounds, max_points, max_voxels, trimmed=False):
    """With `trimmed`, the model keeps only the used rows, as an export from PyTorch does and spconv too."""
    inputs = {
        "points": points,
        "voxel_size": np.array(size, "f4"),
        "coors_range": np.array(bounds, "f4"),
    }
    graph = model(
        "Voxelization",
        inputs,
        {"max_points": max_points, "max_voxels": max_voxels},
        list(inputs)[1:],
    )
    if trimmed:
        graph.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1, "i4"), "zero"))
        for output in graph.graph.output[:3]:
            node = onnx.helper.make_node(
                "Slice", [output.name, "zero", "voxel_num"], [f"used_{output.name}"]
            )
            graph.graph.node.append(node)
            output.name = node.output[0]
    return runner(onnx_bev.InferenceSession(graph), {"points": points})


def _same_voxels(mine, theirs):
    assert_same([result[: mine[3][0]] for result in mine[:3]], theirs)


def voxelization():
    for trimmed, form in ((True, "used rows"), (False, "padded to 40,000")):
        for (name, kind), grid in workloads.VOXEL_GRIDS.items():
            points = workloads.sweep(name)
            peer = {"spconv": peers.spconv_voxels(points, *grid)}
            yield Row(
                f"Voxelising {name}, {kind}, {form}",
                voxelize(points, *grid, trimmed),
                peer,
                1,
                _same_voxels,
            )


def lowered():
    """Here "ours" is the lowered file in stock onnxruntime."""
    inputs, attrs = workloads.pooling("BEVDet")
    peer = {"ScatterElements graph": peers.scatter_graph(inputs, attrs, "ScatterElements")}
    for kind, constants, target in (("constant ranks", RANKS, 15), ("ranks as inputs", (), 1)):
        session = stock(onnx_bev.lower(model("BEVPoolV3", inputs, attrs, constants)), threads=0)
        mine = runner(
            session, {name: array for name, array in inputs.items() if name not in constants}
        )
        yield Row(f"Lowered pooling, {kind}, BEVDet", mine, peer, target, same_elements)
    points = workloads.tiled(workloads.sweep("nuScenes")[:, :3], 5)[:150_000]
    inputs, attrs = (
        workloads.ball_inputs(points, points[::36][:4096]),
        {"max_radius": 0.8, "sample_num": 16},
    )
    mine = runner(stock(onnx_bev.lower(model("StackBallQuery", inputs, attrs)), threads=0), inputs)
    peer = {"our kernel": ours("StackBallQuery", inputs, attrs)}
    yield Row("Lowered ball query, 4,096 in 150,000", mine, peer, check=assert_same)


def attention_training():
    inputs = [torch.from_numpy(array) for array in workloads.attention().values()]
    leaves = [tensor.requires_grad_() for tensor in inputs if tensor.is_floating_point()]

    def step(function):
        return lambda: torch.autograd.grad(function(*inputs).square().sum(), leaves)

    def same_but_for_locations(mine, theirs):
        """That gradient jumps at whole pixels, so rounding moves a few of its elements far."""
        same_elements(mine[::2], theirs[::2])
        assert ((mine[1] - theirs[1]).abs() > 1e-4 * theirs[1].abs().max()).float().mean() < 1e-4

    mine, peer = step(onnx_bev.torch.multi_scale_deformable_attn), step(peers.by_grid_sample)
    yield Row(
        "Attention's training step, BEVFormer-tiny",
        mine,
        {"grid_sample": peer},
        3,
        same_but_for_locations,
    )


GROUPS = (
    pooling_constant,
    pooling_fed,
    pooling_without_depth,
    pooling_gradient,
    ball_query,
    gaussian,
    attention,
    attention_training,
    voxelization,
    lowered,
)
