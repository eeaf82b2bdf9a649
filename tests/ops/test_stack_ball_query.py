import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import onnx_bev
from tests.benchmarks import workloads
from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    cloud,
    counts,
    frame_counts,
    generators,
    lowering_agrees,
    scattered_frames,
    seeded,
    torch,
)
from tests.support import example, model_of, stock


@seeded
@given(
    generators,
    counts,
    st.sampled_from([1e-30, 1e-12, 0.25, 0.5, 0.7, 3, 1e25, 3e38]),
    st.integers(1, 40),
)
def test_ball_query(rng, points, radius, samples):
    centres = rng.permutation(points).astype("i8")
    both = cloud(rng, sum(points) * 2, 3)
    inputs = {
        "xyz": both[: sum(points)].T.copy(),
        "center_xyz": both[rng.integers(max(len(both), 1), size=sum(points))],
        "xyz_batch_cnt": np.array(points, "i8"),
        "center_xyz_batch_cnt": centres,
    }
    agree("StackBallQuery", inputs, {"max_radius": radius, "sample_num": samples})


@seeded
@given(generators, st.sampled_from([1e-30, 0.25, 2.0, 3e38]))
def test_lowering(rng, radius):
    inputs = scattered_frames(rng)
    lowering_agrees("StackBallQuery", inputs, max_radius=radius, sample_num=5)


def test_lowering_where_a_strip_has_too_many_points_for_whole_chunks():
    rng = np.random.default_rng(0)
    inputs = workloads.ball_inputs(rng.random((50_000, 3), "f4"), rng.random((70, 3), "f4"))
    lowering_agrees("StackBallQuery", inputs, max_radius=0.25, sample_num=5)


def test_lowered_searches_open_without_a_warning(capfd):
    """onnxruntime warns when a Loop reads both a value and its Cast or Expand."""
    for name in ("StackBallQuery", "StackKnn"):
        for dynamic in (False, True):
            stock(onnx_bev.lower(model_of(*example(name), dynamic=dynamic)))
    assert not capfd.readouterr().err


def torch_calls():
    return {
        "ball_query": TorchCall(
            lambda *x: bev.ball_query(0, 1, 4, *x),
            lambda n: (
                torch.randn(3 * n, 3),
                torch.randn(n, 3),
                frame_counts(3 * n),
                frame_counts(n).int(),
            ),
        ),
        "batched_query_and_group": TorchCall(
            lambda xyz, centres, x: bev.grouping_operation(
                x, bev.ball_query(0.0, 1.0, 4, xyz, centres)
            ),
            lambda n: (torch.randn(2, 3 * n, 3), torch.randn(2, n, 3), torch.randn(2, 5, 3 * n)),
            nodes=2,
        ),
    }


def benchmark():
    from tests.benchmarks.harness import lowered_row

    def calls(queries):
        return [
            (workloads.ball_inputs(points, centres), {"max_radius": radius, "sample_num": samples})
            for points, centres, radius, samples in queries
        ]

    twelve = calls(workloads.pv_rcnn_queries())
    yield lowered_row("PV-RCNN's twelve ball queries", "StackBallQuery", twelve, 1 / 15)
    one = calls([(*workloads.keypoints("nuScenes"), 0.8, 16)])
    yield lowered_row("ball query, nuScenes, 0.8 m", "StackBallQuery", one, 1 / 40)
