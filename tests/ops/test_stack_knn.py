import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    cloud,
    counts,
    generators,
    lowering_agrees,
    scattered_frames,
    seeded,
    torch,
)
from tests.support import assert_same

NOT_IN_OPENVINO = {"ties_in_float16": "OpenVINO's TopK breaks ties its own way"}


@seeded
@given(generators, counts, st.sampled_from([1, 3, 16, 50]))
def test_knn(rng, point_counts, k):
    center_counts = rng.integers(0, 20, len(point_counts))
    xyz, centers = np.split(
        cloud(rng, sum(point_counts) + center_counts.sum(), 3), [sum(point_counts)]
    )
    inputs = {"xyz": np.ascontiguousarray(xyz.T), "center_xyz": centers}
    inputs |= {"xyz_batch_cnt": np.int64(point_counts), "center_xyz_batch_cnt": center_counts}
    agree("StackKnn", inputs, {"k": k})


@seeded
@given(generators, st.sampled_from([1, 3, 50]))
def test_lowering(rng, k):
    lowering_agrees("StackKnn", scattered_frames(rng), k=k)


def propagated(targets, sources, features):
    distances, idx = bev.three_nn(targets, sources)
    return bev.three_interpolate(features, idx, 1 / (distances + 1))


def torch_calls():
    return {
        "knn": TorchCall(
            lambda xyz, centres: bev.knn(4, xyz, centres),
            lambda n: (torch.randn(2, n, 3), torch.randn(2, n + 2, 3)),
        ),
        "propagation": TorchCall(
            propagated,
            lambda n: (torch.randn(2, n + 4, 3), torch.randn(2, n, 3), torch.randn(2, 5, n)),
            nodes=2,
        ),
    }


def benchmark():
    from scipy.spatial import cKDTree

    from tests.benchmarks import workloads
    from tests.benchmarks.harness import Row, lowered_row, ours

    points = np.ascontiguousarray(workloads.sweep("nuScenes")[:, :3])

    def same_distances(mine, theirs):
        assert_same([np.sqrt(mine[1])], [theirs[0].astype("f4")])

    for name, centres in (
        ("all points", points),
        ("4,096 centres", workloads.keypoints("nuScenes")[1]),
    ):
        for k in (3, 16):
            peers_by_name = {
                name: lambda k=k, centres=centres, fast=fast: cKDTree(
                    points, balanced_tree=not fast, compact_nodes=not fast
                ).query(centres, k, workers=-1)
                for name, fast in (("cKDTree", False), ("cKDTree, unbalanced", True))
            }
            mine = ours("StackKnn", workloads.ball_inputs(points, centres), {"k": k})
            yield Row(f"Nearest {k}, nuScenes, {name}", mine, peers_by_name, 2, same_distances)

    call = workloads.ball_inputs(*workloads.keypoints("nuScenes")), {"k": 16}
    yield lowered_row("nearest 16, nuScenes, 4,096 centres", "StackKnn", [call])
