"""Ours against itself: threads, ten times the size, awkward inputs, and the fixed cost of a call."""

import functools

import numba
import numpy as np
import onnx
import onnxruntime
import onnxruntime_extensions as extensions

import onnx_bev
from onnx_bev._compute.context import Context
from tests.benchmarks import workloads
from tests.benchmarks.harness import Row, ours, runner
from tests.benchmarks.versus import RANKS, SIZES, targets_model, voxelize
from tests.support import options

_BALL = {"max_radius": 0.8, "sample_num": 16}


@extensions.onnx_op(
    op_type="benchmark::Identity",
    inputs=[extensions.PyOp.dt_float],
    outputs=[extensions.PyOp.dt_float],
)
def _identity(x):
    return x


def _jobs(times):
    """(name, operator, inputs, attributes, constants) at `times` the real size."""
    for size in SIZES:
        inputs, attrs = workloads.pooling(size, batch=times)
        yield f"pooling, constant ranks, {size}", "BEVPoolV3", inputs, attrs, RANKS
        yield f"pooling, ranks as inputs, {size}", "BEVPoolV3", inputs, attrs, ()
        grad_out = np.ones(list(attrs.values()), "f4")
        yield f"pooling gradient, {size}", "BEVPoolV3Grad", {"grad_out": grad_out, **inputs}, {}, ()
    points, centres = (workloads.tiled(rows, times) for rows in workloads.keypoints("nuScenes"))
    balls = workloads.ball_inputs(points, centres)
    yield "ball query, 0.8 m", "StackBallQuery", balls, _BALL, ()
    yield "ball query, 4.8 m", "StackBallQuery", balls, {"max_radius": 4.8, "sample_num": 32}, ()
    grouped = {
        "features": np.ones((len(points), 32), "f4"),
        "features_batch_cnt": balls["xyz_batch_cnt"],
        "indices": onnx_bev.functional.stack_ball_query(**balls, **_BALL),
        "indices_batch_cnt": balls["center_xyz_batch_cnt"],
    }
    yield "grouping", "StackGroupPoints", grouped, {}, ()
    pillars = {"feats": grouped["features"], "coors": ((points[:, :2] + 200) * 5).astype("i4")}
    yield "dynamic scatter", "DynamicScatter", pillars, {}, ()
    boxes = workloads.tiled(workloads.proposals(500), times).T[None].copy()
    yield "points in boxes", "PointsInBox", {"boxes": boxes, "pts": points[None]}, {}, ()
    yield "attention", "MultiScaleDeformableAttn", workloads.attention(6 * times), {}, ()


def _identical(mine, theirs):
    assert [array.tobytes() for array in mine] == [array.tobytes() for array in theirs]


@numba.njit(nogil=True)
def _busy(start, stop):
    """Arithmetic that fills one core and touches no memory."""
    total = 0
    for number in range(start, stop):
        total ^= number * number >> 3
    return total


def threads():
    two, one = (functools.partial(Context(count).split, 2 * 10**7, 1e9, _busy) for count in (2, 1))
    yield Row(
        "Two threads: bare arithmetic, the most that this machine gives", two, {"one thread": one}
    )
    for name, *job in _jobs(1):
        yield Row(
            f"Two threads: {name}",
            ours(*job, threads=2),
            {"one thread": ours(*job, threads=1)},
            check=_identical,
        )


def _runs(times):
    for name, *job in _jobs(times):
        yield name, ours(*job)
    cloud = workloads.tiled(workloads.sweep("nuScenes"), times, step=110)
    yield (
        "sampling",
        ours(
            "FurthestPointSampling",
            {"point_xyz": cloud.T[None, :3].copy()},
            {"num_points": 4096 * times},
        ),
    )
    yield (
        "voxelising",
        voxelize(cloud, (0.1, 0.1, 0.1), (-55, -55, -5, 400, 400, 3), 10, 40000 * times),
    )
    boxes = workloads.tiled(workloads.detections(1000), times)
    yield (
        "NMS",
        ours(
            "RotatedBoxNms",
            {"boxes": boxes, "scores": workloads.rng.random(len(boxes), "f4")},
            {"iou_threshold": 0.2},
        ),
    )
    graph, feed = targets_model(500 * times)
    yield "Gaussian and heatmap", runner(onnx_bev.InferenceSession(graph), feed)


def ten_times():
    """Ten frames in a batch for pooling and attention; a scene ten times as large for the others."""
    for (name, small), (_, large) in zip(_runs(1), _runs(10), strict=True):
        yield Row(f"Ten times: {name}", large, {"real size": small}, 1 / 15)


def awkward():
    inputs, attrs = workloads.pooling("BEVDet")
    crowded = {**inputs, "ranks_bev": np.zeros_like(inputs["ranks_bev"])}
    for kind, constants in (("constant", RANKS), ("as inputs", ())):
        usual = {"real ranks": ours("BEVPoolV3", inputs, attrs, constants)}
        yield Row(
            f"All ranks in one cell, {kind}", ours("BEVPoolV3", crowded, attrs, constants), usual
        )
    points, centres = workloads.keypoints("nuScenes")
    far = np.full((1, 3), 1e30, "f4")
    for name, inputs in (
        ("All points in one ball", workloads.ball_inputs(points / 1000, centres / 1000)),
        (
            "A point and a centre at 1e30",
            workloads.ball_inputs(np.vstack([far, points]), np.vstack([far, centres])),
        ),
        (
            "1,000 tiny frames",
            workloads.ball_inputs(
                points[:34000], points[:34000].reshape(1000, 34, 3)[:, :4].reshape(-1, 3), 1000
            ),
        ),
    ):
        usual = {
            "real sweep": ours("StackBallQuery", workloads.ball_inputs(points, centres), _BALL)
        }
        yield Row(name, ours("StackBallQuery", inputs, _BALL), usual)
    for name, cloud in (
        ("all points the same", points * 0),
        ("a point at 1e30", np.vstack([points, far])),
    ):
        usual, odd = (
            ours("FurthestPointSampling", {"point_xyz": x.T[None].copy()}, {"num_points": 4096})
            for x in (points, cloud)
        )
        yield Row(f"Sampling, {name}", odd, {"real sweep": usual})


def trivial():
    x = np.ones((1, 4), "f4")
    with_library = options(0)
    with_library.register_custom_ops_library(extensions.get_library_path())
    graph = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18, "benchmark": 1]> bare (float[1, 4] x) => (float[1, 4] y)'
        "{ y = benchmark.Identity(x) }"
    )
    bare = {
        "onnx_op identity": runner(
            onnxruntime.InferenceSession(graph.SerializeToString(), with_library), {"x": x}
        )
    }
    inputs = {"src0": x, "src1": np.zeros((), "f4"), "mask": np.zeros((1, 4), "u1")}
    for name, constants in (("one input", ["src1", "mask"]), ("three inputs", [])):
        mine = ours("SelectWithBytesMask", inputs, {}, constants)
        yield Row(f"Trivial call, {name}", mine, bare, 0.5, _identical)


GROUPS = (threads, ten_times, awkward, trivial)
