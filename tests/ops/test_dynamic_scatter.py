import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.support import (
    TorchCall,
    agree,
    bev,
    channels,
    generators,
    ints,
    lowering_agrees,
    seeded,
    torch,
)
from tests.support import assert_same


@seeded
@given(
    generators,
    st.integers(0, 400),
    channels,
    st.integers(1, 6),
    st.sampled_from(["sum", "mean", "max"]),
)
def test_scatter(rng, count, c, columns, reduce_type):
    values = rng.integers(0, rng.choice([2, 50, 2**31]), 3)
    values = np.append(np.repeat(values, 6), [-1, -(2**31)])
    feats = rng.standard_normal((count, c), "f4")
    feats[rng.random(feats.shape) < 0.01] = rng.choice([np.nan, np.inf, -np.inf])
    inputs = {"feats": feats, "coors": rng.choice(values, (count, columns)).astype("i4")}
    agree("DynamicScatter", inputs, {"reduce_type": reduce_type})


def spaced(n):
    """Features far enough apart that a small step changes no maximum."""
    return torch.randperm(n * 3).reshape(n, 3) / 8 - 1


def all_reductions(feats, coors):
    kinds = ("sum", "mean", "max")
    return torch.cat([bev.dynamic_scatter(feats, coors, kind)[0] for kind in kinds])


def voxel_means(points):
    coors = bev.voxelization(points, [0.5, 0.5, 1], [0, 0, 0, 1, 1, 1], -1)
    return coors, *bev.dynamic_scatter(points, coors, "mean")


def torch_calls():
    return {
        "dynamic_scatter": TorchCall(
            all_reductions,
            lambda n: (spaced(n), torch.cat([ints(2, n - 1, 2), torch.tensor([[0, -1]])])),
            nodes=3,
            differentiable=True,
        ),
        "dynamic_voxels": TorchCall(voxel_means, lambda n: (torch.rand(n, 4) * 1.2,)),
    }


def in_plain_pytorch(feats, coors, reduce_type):
    """With one key for each row, since `unique(dim=0)` is many times slower."""
    is_kept = (coors >= 0).all(1)
    feats, (z, y, x) = feats[is_kept], coors[is_kept].long().unbind(1)
    keys = z << 40 | y << 20 | x
    keys, voxels, counts = torch.unique(keys, return_inverse=True, return_counts=True)
    places, kind = voxels[:, None].expand_as(feats), reduce_type.replace("max", "amax")
    reduced = feats.new_zeros(len(keys), feats.shape[1])
    reduced.scatter_reduce_(0, places, feats, kind, include_self=False)
    cells = keys[:, None] >> torch.tensor([40, 20, 0]) & (1 << 20) - 1
    voxel_of_point = torch.full_like(is_kept, -1, dtype=torch.int64).masked_scatter(is_kept, voxels)
    return reduced, cells.int(), voxel_of_point.int(), counts.int()


def benchmark():
    from tests.benchmarks import workloads
    from tests.benchmarks.harness import Row, lowered, ours

    sweep = workloads.sweep("nuScenes")
    points = np.concatenate([sweep + workloads.rng.normal(0, 0.05, sweep.shape) for _ in range(4)])
    points = points[:120_000].astype("f4")
    for grid, reduce_type, feats in (
        ("pillars", "max", workloads.rng.standard_normal((len(points), 64), "f4")),
        ("0.1 m voxels", "mean", points),
    ):
        size, bounds, *_ = workloads.VOXEL_GRIDS["nuScenes", grid]
        coors = bev.voxelization(torch.from_numpy(points), size, bounds, -1).numpy()
        call = "DynamicScatter", {"feats": feats, "coors": coors}, {"reduce_type": reduce_type}
        tensors = torch.from_numpy(feats), torch.from_numpy(coors), reduce_type
        yield Row(
            f"Scatter {reduce_type}, 120,000 x {feats.shape[1]}, {grid}",
            ours(*call),
            {
                "lowered": lowered(*call, threads=0),
                "PyTorch": lambda x=tensors: in_plain_pytorch(*x),
            },
            3,
            assert_same,
        )


@seeded
@given(generators, st.integers(0, 300), st.integers(1, 4), st.sampled_from([2, 1500, 2**31]))
def test_the_lowering_sorts_by_every_digit(rng, count, columns, side):
    coors = rng.choice(rng.integers(-1, side, 5), (count, columns)).astype("i4")
    feats = rng.normal(size=(count, 2)).astype("f4")
    lowering_agrees("DynamicScatter", {"feats": feats, "coors": coors}, reduce_type="max")
