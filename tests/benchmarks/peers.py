"""The other implementations, each in the best form found."""

import numba
import numpy as np
import onnx
import onnxruntime
import torch

from tests.benchmarks.harness import runner


def embedding_bag(inputs, attrs):
    """On ranks sorted beforehand, for every cell of the grid."""
    order = np.argsort(inputs["ranks_bev"], kind="stable")
    cells = np.arange(attrs["b"] * attrs["d"] * attrs["h"] * attrs["w"] + 1)
    offsets = torch.from_numpy(np.searchsorted(inputs["ranks_bev"][order], cells).astype("i4"))
    depths, rows = (torch.from_numpy(inputs[name][order]) for name in ("ranks_depth", "ranks_feat"))
    depth, feat = (
        torch.from_numpy(inputs["depth"]).ravel(),
        torch.from_numpy(inputs["feat"]).flatten(0, -2),
    )

    def run():
        weights = depth.index_select(0, depths)
        return [
            torch.nn.functional.embedding_bag(
                rows,
                feat,
                offsets,
                mode="sum",
                per_sample_weights=weights,
                include_last_offset=True,
            )
        ]

    return run


def scatter_graph(inputs, attrs, scatter, threads=0):
    """Gather, Mul and ScatterND or ScatterElements, in stock onnxruntime."""
    c, cells = attrs["c"], attrs["b"] * attrs["d"] * attrs["h"] * attrs["w"]
    places = (
        "places = Cast <to = 7> (column)"
        if scatter == "ScatterND"
        else "size = Shape(products) places = Expand(column, size)"
    )
    graph = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        pool (float[A, 1] depth, float[B, {c}] feat, int32[P] ranks_depth, int32[P] ranks_feat, int32[P, 1] column)
        => (float[{cells}, {c}] out) <int64[2] grid = {{{cells}, {c}}}> {{
            weights = Gather(depth, ranks_depth)
            rows = Gather(feat, ranks_feat)
            products = Mul(weights, rows)
            zeros = ConstantOfShape(grid)
            {places}
            out = {scatter} <reduction = "add"> (zeros, places, products)
        }}""")
    feed = {
        **inputs,
        "depth": inputs["depth"].reshape(-1, 1),
        "feat": inputs["feat"].reshape(-1, c),
    }
    feed["column"] = feed.pop("ranks_bev")[:, None]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return runner(onnxruntime.InferenceSession(graph.SerializeToString(), options), feed)


def index_add(feat, ranks_bev, cells):
    rows, index = torch.from_numpy(feat), torch.from_numpy(ranks_bev).long()
    return lambda: [torch.zeros(cells, rows.shape[1]).index_add_(0, index, rows)]


def autograd(inputs):
    """The backward pass alone, through index_select, a product and index_add_."""
    grad, depth, feat, *ranks = (torch.from_numpy(array) for array in inputs.values())
    ranks_depth, ranks_feat, ranks_bev = (tensor.long() for tensor in ranks)
    leaves, grad = (depth.requires_grad_(), feat.requires_grad_()), grad.flatten(0, -2)
    products = depth.ravel().index_select(0, ranks_depth)[:, None] * feat.flatten(
        0, -2
    ).index_select(0, ranks_feat)
    out = torch.zeros_like(grad).index_add_(0, ranks_bev, products)
    return lambda: torch.autograd.grad(out, leaves, grad, retain_graph=True)


@numba.njit(parallel=True)
def scan(points, centres, radius, samples):
    """The upstream algorithm: each centre reads the points in order, until its ball is full."""
    idx = np.zeros((len(centres), samples), np.int32)
    limit = np.float32(radius) * np.float32(radius)
    for ball in numba.prange(len(centres)):
        x, y, z, found = centres[ball, 0], centres[ball, 1], centres[ball, 2], 0
        idx[ball, 0] = -1
        for point in range(len(points)):
            dx, dy, dz = points[point, 0] - x, points[point, 1] - y, points[point, 2] - z
            if (dx * dx + dy * dy) + dz * dz < limit:
                idx[ball, found] = point
                found += 1
                if found == samples:
                    break
        if found:
            idx[ball, found:] = idx[ball, 0]
    return idx


def kd_tree(points, centres, radius):
    """Sorted lists of every neighbour; cutting and padding them is not counted."""
    from scipy.spatial import cKDTree

    tree = cKDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)
    return tree.query_ball_point(centres, radius, workers=-1, return_sorted=True)


def box_loop(boxes, labels, size, cell, low, overlap=0.1, min_radius=2):
    """A Python loop of small tensor operations for each box, the way CenterPoint heads build their targets."""
    heatmap, targets = torch.zeros(10, size, size), torch.zeros(len(boxes), 10)
    for number, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        u, v = box[3] / cell, box[4] / cell
        roots = [
            (b + torch.sqrt(b * b - 4 * a * c)) / 2
            for a, b, c in (
                (1, u + v, u * v * (1 - overlap) / (1 + overlap)),
                (4, 2 * (u + v), u * v * (1 - overlap)),
                (4 * overlap, -2 * overlap * (u + v), u * v * (overlap - 1)),
            )
        ]
        radius, centre = max(min_radius, int(min(roots))), (box[:2] - low) / cell
        x, y = centre.int().tolist()
        rows, columns = (slice(max(at - radius, 0), min(at + radius + 1, size)) for at in (y, x))
        j, i = np.ogrid[rows, columns]
        bump = torch.from_numpy(
            np.exp(-18 * ((i - x) ** 2 + (j - y) ** 2) / (2 * radius + 1) ** 2)
        ).float()
        window = heatmap[label, rows, columns]
        torch.maximum(window, bump, out=window)
        targets[number] = torch.cat(
            [
                centre - centre.int(),
                box[2:3],
                box[3:6].log(),
                box[6:7].sin(),
                box[6:7].cos(),
                box[7:],
            ]
        )
    return heatmap, targets


def grid_sample(inputs):
    """Attention over one level."""
    value, shapes, _, locations, weights = (torch.from_numpy(array) for array in inputs.values())
    batch, _, heads, c = value.shape

    def run():
        maps = value.permute(0, 2, 3, 1).reshape(batch * heads, c, *shapes[0].tolist())
        grid = (2 * locations[:, :, :, 0] - 1).transpose(1, 2).flatten(0, 1)
        samples = torch.nn.functional.grid_sample(maps, grid, align_corners=False)
        samples *= weights[:, :, :, 0].transpose(1, 2).flatten(0, 1)[:, None]
        return [samples.sum(-1).view(batch, heads * c, -1).transpose(1, 2).contiguous()]

    return run


def spconv_voxels(points, size, bounds, max_points, max_voxels):
    """spconv's CPU generator. It keeps a dense grid and its padded outputs, and returns views of the used rows."""
    from cumm import tensorview
    from spconv.utils import Point2VoxelCPU3d

    generator = Point2VoxelCPU3d(list(size), list(bounds), points.shape[1], max_voxels, max_points)
    return lambda: [
        result.numpy_view() for result in generator.point_to_voxel(tensorview.from_numpy(points))
    ]


def opencv_nms(boxes, scores, threshold):
    import cv2

    rectangles = [((x, y), (dx, dy), np.degrees(yaw)) for x, y, _, dx, dy, _, yaw in boxes.tolist()]
    return lambda: [cv2.dnn.NMSBoxesRotated(rectangles, scores, 0.0, threshold).astype("i8")]


def by_grid_sample(value, shapes, starts, locations, weights):
    """Differentiable attention on one level, as BEVFormer-tiny has."""
    batch, _, heads, c = value.shape
    maps = value.permute(0, 2, 3, 1).reshape(batch * heads, c, *shapes[0].tolist())
    grid = (2 * locations[:, :, :, 0] - 1).transpose(1, 2).flatten(0, 1)
    samples = torch.nn.functional.grid_sample(maps, grid, align_corners=False)
    summed = (samples * weights[:, :, :, 0].transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
    return summed.reshape(batch, heads * c, -1).transpose(1, 2)
